// Intl.Collator and localeCompare.
//
// As in the Unicode Collation Algorithm, strings differ first by their letters, then by accents, then by case. A sort
// key spells out those levels, so that comparing keys with `<` compares the strings.
(host) => {
  const { Boolean, Map, String, TypeError, queueMicrotask } = host.load("intrinsics");
  const { checkLocale, oneOf, readOptions, cached, intlClass } = host.load("locale");
  const unit = String.fromCharCode;

  // Each group lists its characters in order. The rest of the group's class follow them, by code point.
  const GROUPS = [
    [/\s/, "\t\n\v\f\r\x85\u2028\u2029 "],
    [/\p{P}/u, "_-‐‒–—―,、;:!¡?¿‽.。·'‹›\"«»()[]{}‖§¶@*/\\&#%‰‱†‡•‣‧′‵‸※‿"],
    [/[\p{Sk}\p{Sm}\p{So}]/u, "`´¨^¯¸°©®←→↑↓+±÷×<=>¬|¦~−⁄"],
    [/\p{Sc}/u, "¤¢$£¥₩€₹₽"],
    [/\p{N}/u, "0123456789"],
    [/\p{Script=Latin}/u, "abcdeəfghiıjklmnŋopqĸrstŧuvwxyzþ"],
    [/\p{Script=Greek}/u, ""],
    [/\p{Script=Cyrillic}/u, "абвгдђеєжзѕиійјклљмнњопрстћуфхцчџшщъыьэюя"],
    [/\p{Script=Hangul}/u, null],
    [/\p{Script=Hiragana}/u, null],
    [/\p{Script=Han}/u, null],
  ];
  const PUNCTUATION_GROUPS = 2;
  const OTHER_SCRIPTS = 7.5; // Between Cyrillic and Hangul.

  // The last mark stands for the difference between a ligature or a curly quote and its plain spelling.
  const ACCENTS =
    "\u0332\u0313\u0314\u0301\u0300\u0306\u0302\u030c\u030a\u0342\u0308\u030b\u0303\u0307\u0338\u0327\u0328" +
    "\u0304\u0335\u0305\u0309\u030f\u0310\u0311\u031b\u0321\u0322\u0323\u0324\u0325\u0326\u032d\u032e\u0330\u0331\u036f";
  const SPELLINGS = {
    __proto__: null,
    ß: "s\u036fs",
    æ: "a\u036fe",
    œ: "o\u036fe",
    ð: "d\u036f",
    đ: "d\u0335",
    ħ: "h\u0335",
    ł: "l\u0335",
    ø: "o\u0338",
    ς: "σ",
    ґ: "г\u036f",
    "‘": "'\u036f",
    "’": "'\u036f",
    "‚": "'\u036f",
    "“": '"\u036f',
    "”": '"\u036f',
    "„": '"\u036f',
  };
  const STROKED = "đħłø"; // Accented letters that Unicode does not decompose; they are not variant spellings.
  const IGNORED = /[\0-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\p{Cf}\u034f\ufe00-\ufe0f]/u;
  const CACHED_KEY_CHARACTERS = 2 ** 22;

  /** The elements of one character: {primary, secondary, upper, variant, group}. An accent has no primary weight. */
  function elementsOf(character) {
    const decomposed = character.normalize("NFD");
    const isListed = GROUPS.some(([, order]) => order?.includes(character.toLowerCase()));
    const plain = isListed ? character : character.normalize("NFKD");
    return [...plain].flatMap((piece) => {
      if (IGNORED.test(piece)) return [];
      let lower = piece.toLowerCase();
      const upper = lower !== piece;
      const isKatakana = lower >= "ァ" && lower <= "ヶ";
      if (isKatakana) lower = unit(lower.charCodeAt(0) - 0x60);
      const isRespelled = lower in SPELLINGS && !STROKED.includes(lower);
      const variant = (!isListed && plain !== decomposed) || isKatakana || isRespelled;
      return [...(SPELLINGS[lower] ?? lower)].map((base) => ({ ...weigh(base), upper, variant }));
    });
  }

  function weigh(character) {
    const point = character.codePointAt(0);
    if (/[\u0300-\u036f\u3099\u309a]/.test(character)) {
      return { primary: "", secondary: unit(ACCENTS.includes(character) ? 2 + ACCENTS.indexOf(character) : point) };
    }
    let group = GROUPS.findIndex(([, order]) => order?.includes(character));
    if (group >= 0)
      return { primary: unit(256 * (group + 1) + GROUPS[group][1].indexOf(character)), secondary: "\x01", group };
    group = GROUPS.findIndex(([members]) => members.test(character));
    if (group < 0) group = OTHER_SCRIPTS;
    return { primary: unit(256 * (group + 1) + 127, 1 + (point >> 12), 1 + (point & 0xfff)), secondary: "\x01", group };
  }

  const BEFORE_DIGITS = unit(weigh("0").primary.charCodeAt(0) - 1);

  /** What one character adds to each level of a key. `hides` says whether accents after it are passed over. */
  function levelsOf(elements, { sensitivity, caseFirst, ignorePunctuation }) {
    const levels = { letters: "", accents: "", cases: "", hides: undefined };
    for (const { primary, secondary, upper, variant, group } of elements) {
      if (primary) levels.hides = ignorePunctuation && group < PUNCTUATION_GROUPS;
      if (levels.hides) continue;
      levels.letters += primary;
      levels.accents += secondary;
      const isLater = (upper && primary !== "") !== (caseFirst === "upper");
      if (sensitivity === "variant") levels.cases += unit((isLater ? 3 : 1) + (variant ? 1 : 0));
      else if (primary) levels.cases += isLater ? "\x03" : "\x01";
    }
    return levels;
  }

  /** A function from a string to its key. */
  function keyMaker(options, alphabet) {
    const { numeric, sensitivity } = options;
    const numberCase = options.caseFirst === "upper" ? "\x03" : "\x01";
    const known = new Map();

    function learn(token) {
      if (known.size >= 8192) known.clear();
      const isDigit = numeric && token >= "0" && token <= "9" && token.length === 1;
      const levels = isDigit ? null : levelsOf((alphabet?.elements ?? elementsOf)(token), options);
      known.set(token, levels);
      return levels;
    }

    return (text) => {
      let letters = "";
      let accents = "";
      let cases = "";
      let digits;
      let isHiding = false;
      // The control character at the end has no weight, and ends a number.
      const normal = text.normalize("NFC") + "\0";
      const tokens = alphabet?.tokens ? normal.match(alphabet.tokens) : normal;
      for (const token of tokens) {
        let levels = known.get(token);
        if (levels === undefined) levels = learn(token);
        if (levels === null) {
          digits = digits ? digits + token : token === "0" ? "" : token;
          continue;
        }
        if (digits !== undefined) {
          letters += BEFORE_DIGITS + unit(1 + (digits.length >> 12), 1 + (digits.length & 0xfff)) + digits;
          accents += "\x01";
          cases += numberCase;
          digits = undefined;
          isHiding = false;
        }
        if ((isHiding = levels.hides ?? isHiding) && !levels.letters) continue;
        letters += levels.letters;
        accents += levels.accents;
        cases += levels.cases;
      }
      if (alphabet?.lastAccentFirst) accents = [...accents].reverse().join("");
      if (sensitivity === "base") return letters;
      if (sensitivity === "variant") return `${letters}\0${accents}\0${cases}`;
      return `${letters}\0${sensitivity === "accent" ? accents : cases}`;
    };
  }

  // Letters and digits are in order as they are, and there are enough codes below "0" for the rest of ASCII.
  const ASCII_ORDER = GROUPS.map(([, order]) => order ?? "")
    .join("")
    .replace(/[^\t-~]/g, "");
  const lowCode = (character) => unit(ASCII_ORDER.indexOf(character));

  /** A key that is quicker to make, without the level for case. It is false for text that is not plain ASCII. */
  const asciiKey = (text) => !/[^\t-\r -~]/.test(text) && text.toLowerCase().replace(/[^a-z\d]/g, lowCode);

  const READERS = {
    numeric: Boolean,
    sensitivity: oneOf("base", "accent", "case", "variant"),
    caseFirst: oneOf("upper", "lower", "false"),
    ignorePunctuation: Boolean,
    usage: oneOf("sort", "search"),
    collation: oneOf("default"),
  };

  // A sort asks for each string's key many times. Keys are kept, up to a size, until the script next waits or ends.
  const asciiKeys = new Map();
  let filled = [];
  let keysSize = 0;

  function forget() {
    for (const keys of filled) keys.clear();
    filled = [];
    keysSize = 0;
  }

  function remember(keys, text, key) {
    if (keysSize === 0) queueMicrotask(forget);
    if (keysSize > CACHED_KEY_CHARACTERS) forget();
    if (keys.size === 0) filled.push(keys);
    keysSize += text.length + 16;
    keys.set(text, key);
    return key;
  }

  function create(locales, options) {
    const locale = checkLocale(locales);
    const alphabet = locale.startsWith("en") ? undefined : host.load("alphabets").alphabetOf(locale, elementsOf);
    const fullKeys = new Map();
    const resolved = {
      locale,
      usage: "sort",
      sensitivity: "variant",
      ignorePunctuation: false,
      collation: "default",
      numeric: false,
      caseFirst: alphabet?.caseFirst ?? "false",
      ...readOptions("Intl.Collator", options, READERS),
    };
    const sortKey = keyMaker(resolved, alphabet);
    const seesCase = resolved.sensitivity === "variant" || resolved.sensitivity === "case";
    // The result for "a" against "A".
    const lowerCaseOrder = seesCase ? (resolved.caseFirst === "upper" ? 1 : -1) : 0;
    const hasFastPath = !resolved.numeric && !resolved.ignorePunctuation && !alphabet?.changesAscii;

    function compare(left, right) {
      if (typeof left !== "string") left = `${left}`;
      if (typeof right !== "string") right = `${right}`;
      if (left === right) return 0;
      if (hasFastPath) {
        const first = asciiKeys.get(left) ?? remember(asciiKeys, left, asciiKey(left));
        const second = asciiKeys.get(right) ?? remember(asciiKeys, right, asciiKey(right));
        if (first && second) {
          if (first !== second) return first < second ? -1 : 1;
          return left > right ? lowerCaseOrder : 0 - lowerCaseOrder;
        }
      }
      const first = fullKeys.get(left) ?? remember(fullKeys, left, sortKey(left));
      const second = fullKeys.get(right) ?? remember(fullKeys, right, sortKey(right));
      return first < second ? -1 : first > second ? 1 : 0;
    }
    return { resolved, compare };
  }

  const collatorFor = cached(create);
  const usual = create();

  return {
    Collator: intlClass("Collator", collatorFor, ["compare"]),
    localeCompare(other, locales, options) {
      if (this === undefined || this === null) throw new TypeError("localeCompare was called on null or undefined");
      return (locales === undefined && options === undefined ? usual : collatorFor(locales, options)).compare(
        this,
        other,
      );
    },
  };
}
