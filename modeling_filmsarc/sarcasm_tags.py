"""Finding the tags by which an author marks a post as sarcastic, such as `/s` and `#sarcasm`.

A model believes a tag, so a command's switch, a unit or a question about `/s` must not pass for one.
"""

import re
from itertools import pairwise

SARCASM_TAG = "#sarcasm"  # the one spelling that a model sees
MAX_CLOSING_ITEMS = 300  # hashtags, mentions, links and signs that may follow `#not`

_CANDIDATE = re.compile(
    r"(?P<markup></?sarcasm>|</s>)"
    r"|(?<![\w/<:])[\^(\[*_\\]{0,3}/s(?:arc(?:asm|astic)?)?(?![^\W_]|[/-]|\.\w)[)\]*_]{0,2}"
    r"|#(?:sar[ck][aá]s(?:m(?:o|e|us|intended|alert)?|tic(?:[oa]|tweet)?|tisch|tique)"
    r"|iron(?:ie|[ií]a|isch|ique)|ir[oóô]nic[oa]|سخرية|تهكم)\b|#(?:व्यंग्य|कटाक्ष)(?!\S)|#(?:讽刺|反讽)(?:#|\b)"
    r"|(?P<word>#(?:not|irony|ironic)\b)",
    re.IGNORECASE,
)
_CLOSING = re.compile(rf"(?:[^\w#@]|[#@]\w+\b|https?://\S+(?!\S)){{0,{MAX_CLOSING_ITEMS}}}+$")
_ENDS_CLAUSE = re.compile(r" *(?:$|[^\w /]|[A-Z]|(?i:lol|lmao|haha|obviously|of course|btw|edit|jk|https?)\b)")
_IS_SUBJECT = re.compile(r"[\"'`”’]|\s+(?:is|was|means?|stands|tags?|should|does|at the end)\b", re.IGNORECASE)
# After these words a tag is talked about, and after a unit it means "per second".
_MENTION_OR_UNIT = re.compile(
    r"(?:\b(?:a|an|the|your|my|his|their|no|not|non|or|of|about|with|without|by|add(?:ed|ing)?|us(?:e[sd]?|ing)|put"
    r"|forg[eo]t|needs?|typed?|wr[io]te|love|hate|what(?:'s| is| does)|called|[kmgt]i?b(?:it)?s?|bytes?|bits?|[ck]?m"
    r"|ft|rad|frames|requests|tokens|ops)|\d(?:[kmgt]i?b|[ck]?m))\s+$",
    re.IGNORECASE,
)
_COMMAND = re.compile(
    r"(?:\b(?:dir|shutdown|xcopy|robocopy|del|rmdir|rd|attrib|findstr|regsvr32|reg|cmd|msiexec|sfc|\w+\.exe)"
    r"|\s/[a-z]|\b[a-z]:\\\S*)(?: +\S*[\\/*]\S*)*\s+$",
    re.IGNORECASE,
)
_HASHTAG_ON_SARCASM = re.compile(r"#(\w{0,40}sar[ck]as[mt]\w*)", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"(?<![\w#@/=.-])[A-Za-z]{2,}(?![\w/=-])")

# The rules of cleaning version 1, which stored checkpoints keep.
_LENIENT = re.compile(
    r"#sarcas(?:m|tic)\w*|(?<!\S)(?:</s>|/s|</?sarcasm>|/sarc(?:asm)?)(?=[.!]*(?:\s|$))"
    r"|(?P<word>#(?:not|irony|ironic)\b)",
    re.IGNORECASE,
)
_LENIENT_FOREIGN = re.compile(
    r"#(?:sar[ck][aá]s[mt]\w*|ir[oóô]n(?:ie?|[ií]a|isch|ique|ic[oa])\b|(?:سخرية|تهكم)\b"
    r"|(?:व्यंग्य|कटाक्ष)(?!\S)|(?:讽刺|反讽)(?:#|\b))",
    re.IGNORECASE,
)


def extract_tags(text: str) -> tuple[str, bool]:
    """Return the text without its sarcasm tags, and whether it had one. Alternating case counts as a tag."""
    tags = [match for match in _find_candidates(_CANDIDATE, text) if _is_tag(match)]
    untagged = _remove(text, tags)
    # A hashtag that is only about sarcasm would look like the tag to the model.
    untagged = _HASHTAG_ON_SARCASM.sub(_spell_as_word, untagged)
    mocking_words = _find_mocking_words(untagged)
    if mocking_words:
        untagged = _PLAIN_WORD.sub(lambda word: word[0].lower() if word[0] in mocking_words else word[0], untagged)
    return untagged, bool(tags or mocking_words)


def strip_lenient_tags(text: str, any_language: bool = False) -> str:
    """Remove whatever looks like a tag, wherever it stands."""
    if any_language:
        text = _remove(text, list(_LENIENT_FOREIGN.finditer(text)))
    return _remove(text, _find_candidates(_LENIENT, text))


def strip_all_tags(text: str) -> str:
    """Remove the tags that any model believes, so that they earn it nothing in training or evaluation."""
    untagged, has_tag = extract_tags(text)
    return strip_lenient_tags(untagged if has_tag else text, any_language=True)


def _find_candidates(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """`#not` and `#irony` are also used as words, so they count only among the hashtags that close a post."""
    matches = list(pattern.finditer(text))
    words = [match for match in matches if match["word"]]
    last_words = words[-MAX_CLOSING_ITEMS - 1 :]  # no earlier one can close the post, and this keeps the time linear
    closing = {match.start() for match in last_words if _CLOSING.match(text, match.end())}
    return [match for match in matches if not match["word"] or match.start() in closing]


def _is_tag(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    before = text[max(0, start - 80) : start].rpartition("\n")[2]
    if match["markup"]:
        return "<s>" not in before.lower()  # HTML's strike-through
    if _IS_SUBJECT.match(text, end) or _MENTION_OR_UNIT.search(before) or _COMMAND.search(before):
        return False
    follows_word = before.rstrip()[-1:].isalnum()
    return not follows_word or bool(_ENDS_CLAUSE.match(text, end))


def _remove(text: str, matches: list[re.Match[str]]) -> str:
    if not matches:
        return text
    edges = [0, *(edge for match in matches for edge in match.span()), len(text)]
    kept = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return " ".join(" ".join(kept).split())


def _spell_as_word(hashtag: re.Match[str]) -> str:
    return hashtag[1] if hashtag[1].lower() in ("sarcasm", "sarcastic") else ""


def _find_mocking_words(text: str) -> set[str]:
    """Return the words in aLtErNaTiNg case, if they are more than a few names such as eBay and iPad."""
    words = set()
    for word in _PLAIN_WORD.findall(text):
        if word[1:].islower() or word.isupper():
            continue
        changes = sum(first.islower() != second.islower() for first, second in pairwise(word))
        if changes >= 0.7 * (len(word) - 1):
            words.add(word)
    lengths = [len(word) for word in words]
    return words if sum(lengths) >= 7 and max(lengths) >= 5 else set()
