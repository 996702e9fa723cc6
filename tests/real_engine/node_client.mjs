// Drives a gateway with the OpenAI Node SDK and prints what happened as JSON lines.
// usage: node node_client.mjs SDK_FOLDER BASE_URL MODEL whole|long
import { createRequire } from "node:module";

const [folder, baseURL, model, task] = process.argv.slice(2);
const { OpenAI } = createRequire(`${folder}/`)("openai");
const client = new OpenAI({ baseURL, apiKey: "unused", maxRetries: 0 });
const messages = [{ role: "user", content: "Tell a long story about the sea." }];
const say = (facts) => console.log(JSON.stringify(facts));

try {
  if (task === "whole") {
    const unary = await client.chat.completions.create({ model, messages, max_tokens: 8 });
    const helper = await client.chat.completions.stream({ model, messages, max_tokens: 8 }).finalChatCompletion();
    let response = "";
    for await (const event of await client.responses.create({ model, input: messages, max_output_tokens: 8, stream: true })) {
      if (event.type === "response.output_text.delta") response += event.delta;
    }
    say({ texts: [unary.choices[0].message.content, helper.choices[0].message.content, response] });
  } else {
    let chunks = 0;
    for await (const _ of await client.chat.completions.create({ model, messages, max_tokens: 900, ignore_eos: true, stream: true })) {
      if (++chunks === 3) say({ flowing: true });
    }
    say({ ended: chunks });
  }
} catch (error) {
  say({ error: error.constructor.name, status: error.status ?? null, code: error.code ?? null });
}
