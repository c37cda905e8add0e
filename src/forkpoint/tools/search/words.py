"""Text as the terms that a search compares: stems of its words, and other words that mean the same."""

import functools
import re
import unicodedata
from typing import NamedTuple

Phrase = tuple[str, ...]

_MAX_WORD_CHARS = 40
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese have no spaces to split at

_FILLERS = """
a about all am an and another any are as at be been by can could did do does else for from had has have how i
if in into is it its me more my need of off on onto or our out please s should so some someone something still
than that the their them there these they this those to up us want was we were what when where which who will
with would you your
"""
_QUESTION = r"(what|which|who|when|where|did|does|is|are|has|how(?! (to|do i|can i)\b))\b"

# Before the colon is what tools call an action, and after it what people may say instead.
# A hyphen joins the words of a phrase.
_VERBS = """
create add post insert: make new start open set-up define register generate write log record put leave set
get read retrieve fetch describe: show view see load open look-up display check inspect download dump
list: show see enumerate browse get fetch display view
search find query: look-up look-for look filter locate seek
update edit patch modify set: change alter rename replace adjust assign amend correct fix mark
delete remove: erase drop discard destroy forget clear purge trash archive get-rid
write save store: put persist remember
send post: publish submit notify tell
reply: answer respond
move rename: relocate transfer put
copy duplicate clone fork:
run execute evaluate: invoke launch trigger
stop close cancel: quit exit end abort terminate kill
wait sleep: pause delay
navigate: go visit open browse
select: choose pick switch
type fill: enter input
press click: hit tap push
upload attach:
link connect associate: relate
merge: combine join
approve accept: confirm
reject dismiss: decline deny
convert: turn transform
take capture:
"""

# The words on a line mean the same.
_NOUNS = """
allowed permitted authorized permission
link connection relation relationship association
reply answer response
back previous
copy duplicate clone fork
folder directory dir
repository repo
pr pull-request merge-request
issue bug ticket
row record entry item object
column field property attribute
image picture photo screenshot
user person people member everyone colleague account
message chat
comment note remark discussion
page website site webpage url
multiple several many batch bulk
info information details metadata
recent latest lately history
database db table
email mail
event meeting appointment
task todo
location place address
coordinates latitude longitude
error failure exception
size space
dialog popup alert modal
workflow automation pipeline
status state
route directions
distance far
"""


def terms(text: str) -> list[str]:
    """In order, so that "Creating GitHub files" and `create_github_file` have the same ones."""
    return [_stem(word) for word in _words(text) if word not in _fillers()]


class Meaning(NamedTuple):
    """A term of a query, and the words and phrases that a tool may have in its place."""

    term: str
    """Empty for what a question implies: that it wants to look something up."""
    others: list[Phrase]
    is_action: bool = False


def meanings(query: str) -> list[Meaning]:
    """Only a query's first verb is read as one, so that "open" in "list open issues" does not mean create."""
    words = _words(query)
    stems, found = [_stem(word) for word in words], dict[str, Meaning]()
    is_question = re.match(_QUESTION, " ".join(words)) is not None
    wants_verb = not is_question
    for index, stem in enumerate(stems):
        wants_verb |= words[index] in ("and", "or", "then") and not is_question
        if words[index] in _fillers():
            continue
        pair = tuple(stems[index : index + 2])
        actions = (_verbs().get(pair) or _verbs().get((stem,), [])) if wants_verb else []
        wants_verb &= not actions
        others = [*actions, *_nouns().get(pair, ()), *_nouns().get((stem,), ())]
        found.setdefault(stem, Meaning(stem, others, bool(actions)))
    looking = [Meaning("", [*_verbs()["show",], *_verbs()["search",], ("search",)], is_action=True)]
    return [*found.values(), *looking * is_question]


def _words(text: str) -> list[str]:
    if not text.isascii():
        text = unicodedata.normalize(
            "NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
        )
    found = []
    for word in re.findall(f"[{_UNSPACED}]+|[^\\W_{_UNSPACED}]+", text):
        if re.match(f"[{_UNSPACED}]", word):
            found += [word[start : start + 2] for start in range(max(len(word) - 1, 1))]
            continue
        parts = re.split(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", word)
        # `readFile` is two words, but GitHub is one.
        found += [each.casefold() for each in (parts if len(parts) == 1 else [*parts, word])]
    return found


@functools.lru_cache(50_000)
def _stem(word: str) -> str:
    # By its own module, since the package would use PyStemmer if that were installed, whose stems may differ.
    from snowballstemmer.english_stemmer import EnglishStemmer  # type: ignore[import-untyped]

    return (
        word if len(word) > _MAX_WORD_CHARS else str(EnglishStemmer().stemWord(word))
    )  # it is not thread-safe


@functools.cache
def _fillers() -> frozenset[str]:
    return frozenset(_FILLERS.split())


@functools.cache
def _verbs() -> dict[Phrase, list[Phrase]]:
    return _table(_VERBS)


@functools.cache
def _nouns() -> dict[Phrase, list[Phrase]]:
    return _table(_NOUNS)


def _table(lines: str) -> dict[Phrase, list[Phrase]]:
    found: dict[Phrase, list[Phrase]] = {}
    for line in lines.splitlines():
        meant, said = (
            [tuple(map(_stem, each.split("-"))) for each in part.split()] for part in line.partition(":")[::2]
        )
        for phrase in meant + said:
            found.setdefault(phrase, []).extend(each for each in meant if each != phrase)
    return found
