// Percent-encoding, with the set of characters that each part of a URL encodes.
(host) => {
  const { RegExp, Uint8Array, decodeURIComponent, encodeURIComponent } = host.load("intrinsics");

  const beyondControls = (characters) => new RegExp(`[^ -~]+|[${characters}]`, "g");

  const encodeRun = (run) =>
    run[0] >= " " && run[0] <= "~"
      ? `%${run.charCodeAt(0).toString(16).toUpperCase()}`
      : encodeURIComponent(run.toWellFormed());

  function decodeRun(run) {
    try {
      return decodeURIComponent(run);
    } catch {
      return host.load("bytes").decodeUtf8(Uint8Array.fromHex(run.replaceAll("%", "")));
    }
  }

  return {
    CONTROLS: beyondControls(""),
    FRAGMENT: beyondControls(' "<>`'),
    QUERY: beyondControls(' "#<>'),
    SPECIAL_QUERY: beyondControls(" \"#<>'"),
    PATH: beyondControls(' "#<>?`{}'),
    USERINFO: beyondControls(' "#<>?`{}/:;=@[\\\\\\]^|'),
    FORM: beyondControls("!-)+,/:-@[-^`{-~"),
    encode: (text, characters) => text.replace(characters, encodeRun),
    decode: (text) => (text.includes("%") ? text.replace(/(?:%[\da-f]{2})+/gi, decodeRun) : text),
  };
}
