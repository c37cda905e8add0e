// Preloaded into servers that are started only to list their tools over stdio. They get no socket at all.
const { Server, Socket } = require("node:net");

Server.prototype.listen = Socket.prototype.connect = function () {
  throw new Error("This server is only being listed, and may not use the network.");
};
