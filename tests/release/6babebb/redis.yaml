worker: 127.0.0.1:43743
owners: {free: resp_43743_0, plain: resp_43743_1, batch: resp_43743_2, wordy: resp_43743_3}
lifetimes: {'tidegate:v1:replicas': 60, 'tidegate:v1:response:resp_43743_0': 86400, 'tidegate:v1:response:resp_43743_1': 86400,
  'tidegate:v1:response:resp_43743_2': 86400, 'tidegate:v1:response:resp_43743_3': 86400}
hashes:
  tidegate:v1:replicas: {3598db2da4a14752: '{"expires":1798224966.2593,"stakes":{"http:\/\/127.0.0.1:43743":{"using":0,"ask":2,"held":2,"need":0,"total":8},"*":{"using":0,"ask":1,"held":1,"need":0,"total":6}},"sequence":5,"tenants":{"batch":{"spent":[0,0],"level":[0.0045475150666675,null],"active":0},"wordy":{"spent":[0,0],"level":[null,-7.9545248493333],"active":0}}}',
    a7a4c81607c04f6b: '{"expires":1798224966.2596,"stakes":{"http:\/\/127.0.0.1:43743":{"using":4,"ask":6,"held":6,"need":4,"total":8},"*":{"using":4,"ask":5,"held":5,"need":4,"total":6}},"sequence":6,"tenants":{"batch":{"spent":[1,0],"level":[0.0047696202000016,null],"active":0},"wordy":{"spent":[0,18],"level":[null,-7.9528230641667],"active":0},"web":{"spent":[0,0],"level":[null,null],"active":2}}}'}
strings: {'tidegate:v1:response:resp_43743_0': '["free","m","http://127.0.0.1:43743"]', 'tidegate:v1:response:resp_43743_1': '["key:433e1caaaa5f94cf","m","http://127.0.0.1:43743"]',
  'tidegate:v1:response:resp_43743_2': '["batch","m","http://127.0.0.1:43743"]', 'tidegate:v1:response:resp_43743_3': '["wordy","m","http://127.0.0.1:43743"]'}
channels: {'tidegate:v1:news': a7a4c81607c04f6b}
