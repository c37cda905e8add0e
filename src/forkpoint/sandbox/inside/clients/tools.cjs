// Calls to the host's tools from node. NODE_OPTIONS loads this file, so they are globals.
"use strict";

function request(kind, name, body) {
  if (typeof name !== "string" || typeof body !== "string" || (name + body).includes("\0")) {
    throw new TypeError("A tool's name, and a sub-agent's description and type, must be text with no NUL.");
  }
  const [port, token] = (process.env.FORKPOINT_TOOLS ?? "").split(":");
  return { port, bytes: Buffer.from([token, "", kind, name, body, ""].join("\0")) };
}

function result(name, reply) {
  const headerEnd = reply.indexOf("\n");
  const [form, length] = reply.subarray(0, headerEnd).toString().split(" ");
  const body = reply.subarray(headerEnd + 1);
  if (body.length !== Number(length)) throw new Error(`The host did not answer the call to ${name}.`);
  if (form === "error") throw new Error(body.toString());
  return form === "json" ? JSON.parse(body.toString()) : body.toString();
}

async function call(kind, name, body) {
  const { port, bytes } = request(kind, name, body);
  const connection = require("node:net").connect(Number(port), "127.0.0.1");
  connection.write(bytes);
  const chunks = [];
  for await (const chunk of connection) chunks.push(chunk);
  return result(name, Buffer.concat(chunks));
}

globalThis.toolCall = async (name, input) => call("tool", name, JSON.stringify(input ?? {}));

globalThis.spawnAgent = async (description, type) => call("agent", type ?? "general-purpose", description);

globalThis.toolCallSync = (name, input) => {
  const { port, bytes } = request("tool", name, JSON.stringify(input ?? {}));
  // node has no blocking sockets, so bash holds the connection.
  const relay = 'exec 3<>"/dev/tcp/127.0.0.1/$0" && command -p cat >&3 && command -p cat <&3';
  const options = { input: bytes, maxBuffer: Infinity };
  const relayed = require("node:child_process").spawnSync("bash", ["--norc", "-c", relay, port], options);
  if (relayed.error) throw relayed.error;
  return result(name, relayed.stdout);
};
