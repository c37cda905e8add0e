// How a language's order of letters differs from the common one in collator.js. Babel has no data on this.
(host) => {
  const { Map, RangeError, RegExp, String } = host.load("intrinsics");
  const unit = String.fromCharCode;

  // Each of `letters` is a chain, where "a<b" makes b a letter of its own, right after a, and "a=b" makes b an
  // accented a. `pair` is two characters that are one letter. `first` is a script that goes before the Latin one.
  // `unknown` matches what we cannot order: Chinese characters go by sound or by strokes, and tones have their order.
  const HAN = /\p{Script=Han}/u;
  const DANISH = { letters: "y=ü z<æ=ä<ø=ö<å=aa d=đ=ð", pair: "aa|Aa|AA" };
  const LANGUAGES = {
    ar: { first: /\p{Script=Arabic}/u },
    cs: { letters: "c<č h<ch r<ř s<š z<ž", pair: "[cC][hH]" },
    da: { ...DANISH, caseFirst: "upper" },
    es: { letters: "n<ñ" },
    fi: { letters: "y=ü z<å<ä=æ<ö=ø" },
    "fr-CA": { lastAccentFirst: true },
    hi: { first: /\p{Script=Devanagari}/u },
    ja: { unknown: HAN },
    ko: { first: /\p{Script=Hangul}/u, unknown: HAN },
    nb: DANISH,
    pl: { letters: "a<ą c<ć e<ę l<ł n<ń o<ó s<ś z<ź<ż" },
    ru: { first: /\p{Script=Cyrillic}/u },
    sv: { letters: "y=ü z<å<ä=æ<ö=ø" },
    tr: { letters: "c<ç g<ğ h<ı o<ö s<ş u<ü" },
    uk: { letters: "г<ґ і<ї", first: /\p{Script=Cyrillic}/u },
    vi: { unknown: /[^\0-\x7f]/ },
    zh: { unknown: HAN },
  };
  const AFTER_DIGITS = unit(0x5f0);

  /** `commonElements` gives the elements of a character in the common order. */
  function alphabetOf(locale, commonElements) {
    const language = LANGUAGES[locale] ?? LANGUAGES[locale.split("-")[0]];
    if (!language) return undefined;
    const { letters = "", pair, first, unknown } = language;
    const isTurkish = locale.startsWith("tr");

    const own = new Map();
    for (const chain of letters.match(/\S+/g) ?? []) {
      const [base] = commonElements(chain[0]);
      let [rank, accent] = [0, 0];
      for (const [, relation, letter] of chain.matchAll(/([<=])([^<=]+)/g)) {
        [rank, accent] = relation === "<" ? [rank + 1, 0] : [rank, accent + 1];
        // A weight above all others puts it after every word that begins with the base.
        const primary = base.primary + (rank ? unit(0xf000 + rank) : "");
        const isSpelling = letter === "aa";
        own.set(letter, {
          ...base,
          primary,
          secondary: unit(accent && !isSpelling ? 0x400 + accent : 1),
          variant: isSpelling,
        });
      }
    }

    function elements(token) {
      if (unknown?.test(token)) {
        throw new RangeError(`Sorting "${token}" for the locale ${locale} is not supported. Use "en", or sort with <.`);
      }
      const lower = isTurkish && token === "I" ? "ı" : token.toLowerCase();
      let found = commonElements(isTurkish && token === "İ" ? "I" : token);
      if (own.has(lower)) found = [{ ...own.get(lower), upper: lower !== token }];
      if (!first?.test(token)) return found;
      return found.map((each) => ({ ...each, primary: each.primary && AFTER_DIGITS + each.primary }));
    }
    const tokens = pair && new RegExp(`${pair}|[^]`, "gu");
    return { ...language, elements, tokens, changesAscii: isTurkish || pair !== undefined };
  }

  return { alphabetOf };
}
