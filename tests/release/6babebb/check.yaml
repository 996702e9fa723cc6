passed:
  exit: 0
  json:
    ok: true
    models_not_found: []
    servers:
    - url: <string>
      engine: simulated
      slots: <number>
      findings:
      - {check: server, verdict: works, detail: <string>, fix: <string>}
      models:
        simulated:
        - {check: completion, verdict: works, detail: <string>, fix: <string>}
        - {check: chat, verdict: works, detail: <string>, fix: <string>}
        - {check: stream, verdict: works, detail: <string>, fix: <string>}
        - {check: tool-call, verdict: works, detail: <string>, fix: <string>}
        - {check: tool-result, verdict: works, detail: <string>, fix: <string>}
        - {check: embeddings, verdict: works, detail: <string>, fix: <string>}
        - {check: continue-chat, verdict: works, detail: <string>, fix: <string>}
        - {check: continue-completion, verdict: works, detail: <string>, fix: <string>}
      models_not_tried: []
      ok: true
wrong flag: {exit: 2, json: ''}
failed:
  exit: 1
  json:
    ok: false
    models_not_found: [<string>]
    servers:
    - url: <string>
      engine: simulated
      slots: <number>
      findings:
      - {check: server, verdict: works, detail: <string>, fix: <string>}
      models:
        simulated:
        - {check: completion, verdict: broken, detail: <string>, fix: <string>}
        - {check: chat, verdict: broken, detail: <string>, fix: <string>}
        - {check: stream, verdict: not_tried, detail: <string>, fix: <string>}
        - {check: tool-call, verdict: not_tried, detail: <string>, fix: <string>}
        - {check: tool-result, verdict: not_tried, detail: <string>, fix: <string>}
        - {check: embeddings, verdict: broken, detail: <string>, fix: <string>}
        - {check: continue-chat, verdict: not_tried, detail: <string>, fix: <string>}
        - {check: continue-completion, verdict: not_tried, detail: <string>, fix: <string>}
      models_not_tried: []
      ok: false
