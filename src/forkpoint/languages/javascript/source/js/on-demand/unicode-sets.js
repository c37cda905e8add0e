// Regular expressions with the flag v, respelled so that they need only the flag u, which the engine has.
//
// A set is {one, strings}. `one` is a pattern that matches a single character, and lookahead does the set operations:
// [A--B] becomes (?:(?!B)A), and [A&&B] becomes (?:(?=B)A). `strings` are members of other lengths, from \q{…}.
//
// The engine ignores case in a property, such as \p{Lu}, only between brackets. So every property is given those.
(host) => {
  const { String, SyntaxError, parseInt } = host.load("intrinsics");

  const NOTHING = "(?!)";
  const ANYTHING = "[\\0-\\u{10ffff}]";
  // After an empty match, methods such as replace and split step over a whole surrogate pair only for the flag u.
  const NOT_INSIDE_A_PAIR = "(?![\\udc00-\\udfff](?<=[\\u{10000}-\\u{10ffff}]))";
  const CONTROLS = { __proto__: null, b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };
  const PROPERTY_OF_STRINGS = /^(?:RGI_\w+|Basic_Emoji|Emoji_Keycap_Sequence)$/;

  const spell = (text) => [...text].map((each) => `\\u{${each.codePointAt(0).toString(16)}}`).join("");
  const lengthOf = (text) => [...text].length;
  const complement = (one) => `(?:(?!${one})${ANYTHING})`;

  function translate(pattern, flags) {
    const fold = flags.includes("i") ? (text) => text.toLowerCase() : (text) => text;
    let at = 0;

    function fail(reason) {
      throw new SyntaxError(`Invalid regular expression: /${pattern}/${flags}: ${reason}`);
    }

    const skip = (text) => pattern.startsWith(text, at) && (at += text.length);

    function take(sticky) {
      sticky.lastIndex = at;
      const match = sticky.exec(pattern);
      if (match) at = sticky.lastIndex;
      return match;
    }

    function property() {
      const [, letter, name] = take(/\\([pP])\{([\w=]*)\}/y) ?? [];
      if (letter === undefined) return undefined;
      if (PROPERTY_OF_STRINGS.test(name)) fail(`\\p{${name}} is not supported. Use \\p{Extended_Pictographic}.`);
      return letter === "p" ? `[\\p{${name}}]` : complement(`[\\p{${name}}]`);
    }

    function character() {
      if (at >= pattern.length) fail("Unterminated character class");
      if (take(/([&!#$%*+,.:;<=>?@^`~])\1/y)) fail("Invalid set operation in character class");
      if (take(/[()[\]{}/|-]/y)) fail(`Invalid character in character class. Write \\${pattern[at - 1]}`);
      if (!skip("\\")) {
        const found = String.fromCodePoint(pattern.codePointAt(at));
        at += found.length;
        return found;
      }
      let match;
      if ((match = take(/[bfnrtv]/y))) return CONTROLS[match[0]];
      if ((match = take(/[\^$\\.*+?()[\]{}|/&!#%,:;<=>@`~-]/y))) return match[0];
      if ((match = take(/c([a-zA-Z])/y))) return String.fromCharCode(match[1].charCodeAt(0) % 32);
      if ((match = take(/u([dD][89abAB][\da-fA-F]{2})\\u([dD][c-fC-F][\da-fA-F]{2})/y))) {
        return String.fromCharCode(parseInt(match[1], 16), parseInt(match[2], 16));
      }
      match = take(/x([\da-fA-F]{2})|u([\da-fA-F]{4})|u\{([\da-fA-F]+)\}|(0)(?!\d)/y) ?? fail("Invalid escape");
      const code = parseInt(match.slice(1).join(""), 16);
      return code > 0x10ffff ? fail("Invalid Unicode escape") : String.fromCodePoint(code);
    }

    function listedStrings() {
      const all = [""];
      while (!skip("}")) {
        if (skip("|")) all.push("");
        else all.push(all.pop() + character());
      }
      const singles = all.filter((each) => lengthOf(each) === 1).map(spell);
      const strings = all.filter((each) => lengthOf(each) !== 1).map(fold);
      return { one: singles.length ? `[${singles.join("")}]` : NOTHING, strings, mayHaveStrings: strings.length > 0 };
    }

    /** `listed` is what can stand with others between one pair of brackets, which the engine matches faster. */
    function operand(mayBeRange) {
      if (skip("[")) return set();
      if (skip("\\q{")) return listedStrings();
      const named = property() ?? take(/\\[dDsSwW]/y)?.[0];
      if (named) return { one: named, strings: [] };
      let listed = spell(character());
      const isRange = mayBeRange && !pattern.startsWith("--", at) && skip("-");
      if (isRange) listed += "-" + spell(character());
      return { one: `[${listed}]`, listed, isRange, strings: [] };
    }

    function union(members) {
      const listed = members.map((each) => each.listed ?? "").join("");
      const choices = members.filter((each) => !each.listed).map((each) => each.one);
      if (listed) choices.push(`[${listed}]`);
      // As a lookahead, a choice is made once. Members that overlap would otherwise each be tried on backtracking.
      const one = choices.length > 1 ? `(?:(?=${choices.join("|")})${ANYTHING})` : (choices[0] ?? NOTHING);
      const strings = members.flatMap((each) => each.strings);
      return { one, strings, mayHaveStrings: members.some((each) => each.mayHaveStrings) };
    }

    function combine(left, operator, right) {
      const keeps = operator === "&&";
      return {
        one: `(?:(?${keeps ? "=" : "!"}${right.one})${left.one})`,
        strings: left.strings.filter((each) => right.strings.includes(each) === keeps),
        mayHaveStrings: left.mayHaveStrings && (right.mayHaveStrings || !keeps),
      };
    }

    /** What follows an opening bracket. */
    function set() {
      const isNegated = skip("^");
      const members = pattern[at] === "]" ? [] : [operand(true)];
      const operator = pattern.slice(at, at + 2);
      let whole;
      if ((operator === "--" || operator === "&&") && !members[0].isRange) {
        whole = members[0];
        while (!skip("]")) {
          if (!skip(operator) || (operator === "&&" && skip("&"))) fail("Invalid set operation in character class");
          whole = combine(whole, operator, operand(false));
        }
      } else {
        while (!skip("]")) members.push(operand(true));
        whole = union(members);
      }
      if (!isNegated) return whole;
      if (whole.mayHaveStrings) fail("Negated character class may contain strings");
      return { one: complement(whole.one), strings: [] };
    }

    /** The longest member is tried first. */
    function asPattern({ one, strings }) {
      const longer = strings.filter((each) => each).sort((a, b) => lengthOf(b) - lengthOf(a));
      return `(?:${[...longer.map(spell), one, ...(strings.includes("") ? [""] : [])].join("|")})`;
    }

    let translated = "";
    for (let depth = 0; at < pattern.length;) {
      if (pattern[at] === "(") depth++;
      if (pattern[at] === ")" && depth-- === 0) fail("Unmatched ')'");
      translated += skip("[")
        ? asPattern(set())
        : (property() ?? take(/\\[^]|[^\\]/y)?.[0] ?? fail("\\ at end of pattern"));
    }
    return `${NOT_INSIDE_A_PAIR}(?:${translated})`;
  }

  /** For the flags i and u. */
  const bracketProperties = (pattern) =>
    pattern.replace(/(\\[pP]\{[\w=]*\})|\\[^]|\[(?:\\[^]|[^\]\\])*\]/g, (whole, bare) => (bare ? `[${bare}]` : whole));

  return { translate, bracketProperties };
}
