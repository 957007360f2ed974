"""Finding the tags by which an author marks a post as sarcastic, such as `/s` and `#sarcasm`.

The shipped models score any tagged post as sarcastic, so `dir /s`, `40 MB /s` and talk about `/s` must not match.
"""

import re
from itertools import groupby, pairwise

SARCASM_TAG = "#sarcasm"  # the one spelling that a model sees
MIN_ALTERNATION = 0.7  # the fraction of neighbouring letters whose case differs, in a mocking word
MAX_CLOSING_ITEMS = 300  # hashtags, mentions, links and signs that may follow `#not`

_CANDIDATE = re.compile(
    r"(?P<markup></?sarcasm>|</s>)"
    # /s, /sarc and /sarcasm, also as ^/s, (/s) or */s*, but not inside a path or a URL
    r"|(?<![\w/<:])[\^(\[*_\\]{0,3}/s(?:arc(?:asm|astic)?)?(?![^\W_]|[/-]|\.\w)[)\]*_]{0,2}"
    # #sarcasm, and its translations
    r"|#(?:sar[ck][aá]s(?:m(?:o|e|us|intended|alert)?|tic(?:[oa]|tweet)?|tisch|tique)"
    r"|iron(?:ie|[ií]a|isch|ique)|ir[oóô]nic[oa]|سخرية|تهكم)\b|#(?:व्यंग्य|कटाक्ष)(?!\S)|#(?:讽刺|反讽)(?:#|\b)"
    r"|(?P<ambiguous>#(?:not|irony|ironic)\b)",
    re.IGNORECASE,
)
# What may follow a closing hashtag: signs, hashtags, mentions and links.
_CLOSING = re.compile(rf"(?:[^\w#@]|[#@]\w+\b|https?://\S+(?!\S)){{0,{MAX_CLOSING_ITEMS}}}+$")
# What follows a tag that ends its clause: the end, a sign, a new sentence, or an aside such as "lol".
_ENDS_CLAUSE = re.compile(r" *(?:$|[^\w /]|[A-Z]|(?i:lol|lmao|haha|obviously|of course|btw|edit|jk|https?)\b)")
# What follows a tag that is talked about, as in "/s means sarcasm".
_IS_SUBJECT = re.compile(r"[\"'`”’]|\s+(?:is|was|means?|stands|tags?|should|does|at the end)\b", re.IGNORECASE)
# After these words a tag is talked about, and after a unit it means "per second".
_MENTION_OR_UNIT = re.compile(
    r"(?:\b(?:a|an|the|your|my|his|their|no|not|non|or|of|about|with|without|by|add(?:ed|ing)?|us(?:e[sd]?|ing)|put"
    r"|forg[eo]t|needs?|typed?|wr[io]te|love|hate|what(?:'s| is| does)|called|[kmgt]i?b(?:it)?s?|bytes?|bits?|[ck]?m"
    r"|ft|rad|frames|requests|tokens|ops)|\d(?:[kmgt]i?b|[ck]?m))\s+$",
    re.IGNORECASE,
)
# Those words take no object in "just what I need", "nothing to worry about" or "oh no".
_COMPLETE_PHRASE = re.compile(
    r"\b(?:(?:what|all|\w*thing) (?:I|we|you|they|he|she|the|this|to)\b(?:\W+\w+){0,4}"
    r"|not to \w+|(?:oh|hell),? \w+)\s+$",
    re.IGNORECASE,
)
# A Windows command with its arguments, as in "dir C:\ /b /s".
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
    r"|(?P<ambiguous>#(?:not|irony|ironic)\b)",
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
    untagged = _HASHTAG_ON_SARCASM.sub(_disarm_hashtag, untagged)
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
    """Remove the tags of every cleaning version, so that they cannot leak the label in training or evaluation."""
    untagged, has_tag = extract_tags(text)
    return strip_lenient_tags(untagged if has_tag else text, any_language=True)


def _find_candidates(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the pattern's matches. `#not` and `#irony` count only among a post's closing hashtags."""
    matches = list(pattern.finditer(text))
    hashtags = [match for match in matches if match["ambiguous"]]
    last_hashtags = hashtags[-MAX_CLOSING_ITEMS - 1 :]  # an earlier one cannot close the post
    closing = {match.start() for match in last_hashtags if _CLOSING.match(text, match.end())}
    return [match for match in matches if not match["ambiguous"] or match.start() in closing]


def _is_tag(match: re.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    before = text[max(0, start - 80) : start].rpartition("\n")[2]
    if match["markup"]:
        return "<s>" not in before.lower()  # HTML's strike-through
    is_object = _MENTION_OR_UNIT.search(before) and not _COMPLETE_PHRASE.search(before)
    if is_object or _IS_SUBJECT.match(text, end) or _COMMAND.search(before):
        return False
    follows_word = before.rstrip()[-1:].isalnum()
    return not follows_word or bool(_ENDS_CLAUSE.match(text, end))


def _remove(text: str, matches: list[re.Match[str]]) -> str:
    if not matches:
        return text
    edges = [0, *(edge for match in matches for edge in match.span()), len(text)]
    kept = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return " ".join(" ".join(kept).split())


def _disarm_hashtag(hashtag: re.Match[str]) -> str:
    """Drop the `#` of a `#sarcasm` that is no tag, and all of `#SarcasmDetection`, which a model would take for one."""
    return hashtag[1] if hashtag[1].lower() in ("sarcasm", "sarcastic") else ""


def _find_mocking_words(text: str) -> set[str]:
    """Return the words in aLtErNaTiNg case, if some run of them alternates more than "iPad WiFi" or "LaTeX" does."""
    words = _PLAIN_WORD.findall(text)
    for is_alternating, run in groupby(words, _is_alternating):
        changes = list(map(_count_case_changes, run)) if is_alternating else [0]
        if sum(changes) >= 7 or (sum(changes) >= 5 and max(changes) >= 4):
            return set(filter(_is_alternating, words))
    return set()


def _is_alternating(word: str) -> bool:
    is_ordinary = word[1:].islower() or word.isupper()
    return not is_ordinary and _count_case_changes(word) >= MIN_ALTERNATION * (len(word) - 1)


def _count_case_changes(word: str) -> int:
    return sum(first.islower() != second.islower() for first, second in pairwise(word))
