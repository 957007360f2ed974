import re
import unicodedata

import pytest
from helpers import posts, tiny_model, words_model
from hypothesis import given, settings
from hypothesis import strategies as st

from modeling_filmsarc import FilmSarcPipeline, FilmSarcProcessor, load_posts
from modeling_filmsarc.errors import ArgumentError, InputError
from modeling_filmsarc.post import MAX_CHARACTERS, parse_attributes, validate_text
from modeling_filmsarc.sarcasm_tags import strip_all_tags
from modeling_filmsarc.text import CLEANINGS, clean, split_quotation, split_words

FRAGMENTS = [
    *("@", "#", "&", "amp;", "&#64;", "&lt;", "http://", "www.", "<user>", "<num>", "<url>", "emoji_", "sarcasm"),
    *("7", ".", ",", "'", "’", "s", "T", " ", "\n", "🙄", "\ufe0f", "\u200d", "\u0301", "İ", "ﬁ", "＠", "™", "\ud83d"),
]
ANY_TEXT = st.lists(st.sampled_from(FRAGMENTS) | st.text(st.characters(), max_size=4), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("typed", "released", "both"),
    [
        (
            "@Netflix It's GREAT 🙄 #fail https://t.co/x",
            "<user> it 's great emoji_7 # fail",
            "<user> it 's great # fail",
        ),
        ("Won’t work!!", "won ’ t work ! !", "won 't work ! !"),
        ("won't", "won 't", "won 't"),
        ("Waited 45 min… #sarcasm", " waited <num> min …  ", "waited <num> min ..."),
        ("1,000th win, 7:30pm", "1,000 th win , 7:30 pm", "<num> th win , <num> pm"),
        ("fish &amp; chips ❤️👍🏽👨‍👩‍👧", "fish & chips emoji_1 emoji_22", "fish & chips"),
        ("“All-star” game :)", "“ all-star ” game :)", '" all - star " game : )'),
        ("🙄", "emoji_7", ""),
    ],
)
def test_benchmark_cleaning_brings_both_spellings_together(typed, released, both):
    assert clean(typed, "benchmark") == clean(released, "benchmark") == both


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        (" Hi  @Some_one,\n&quot;GREAT&quot; 🙄 https://t.co/x 45% ", 'Hi <user>, "GREAT" 🙄 45%'),
        ("سلام 今日は最高 नमस्ते Straße", "سلام 今日は最高 नमस्ते Straße"),
        ("&" + "amp;" * 5000 + "lt;3 " + "@a" * 5000, "<3 <user>"),
        ("you&notme; a@b.org awww.nice", "you&notme; a@b.org awww.nice"),
    ],
    ids=["tweet", "scripts", "nested", "lookalikes"],
)
def test_light_cleaning_keeps_case_emoji_and_scripts(text, cleaned):
    assert clean(text, "light") == cleaned


def test_leaky_cleaning_keeps_the_stray_spaces_and_adds_none():
    assert clean(" so  good  emoji_15", "leaky") == " so  good "
    assert clean("so emoji_1 good emoji_2 emoji_3", "leaky") == "so good"
    with pytest.warns(UserWarning, match="stray spaces"):
        tiny_model(text_cleaning="leaky", without=["film"])


@pytest.mark.parametrize("kind", CLEANINGS)
@given(text=ANY_TEXT)
def test_cleaning_never_fails_and_is_idempotent(kind, text):
    text = validate_text(text)
    assert clean(clean(text, kind, 1), kind, 1) == clean(text, kind, 1)
    cleaned = clean(text, kind)
    assert kind == "leaky" or cleaned == " ".join(cleaned.split())


@pytest.fixture(scope="module")
def processor():
    return tiny_model(text_cleaning="benchmark")[1]


@given(text=ANY_TEXT, attributes=ANY_TEXT)
def test_the_processor_takes_any_text(processor, text, attributes):
    ids = processor(text=text, images=posts()[0].image, attributes=attributes)["input_ids"][0].tolist()
    assert (ids[0], ids[-1]) == (processor.cls_id, processor.sep_id)


def test_typed_special_tokens_stay_text():
    processor = tiny_model(without=["film"])[1]
    assert min(processor(text="a </s> <pad> <s>")["input_ids"][0, 1:-1]) > 4


def test_the_processor_is_saved_with_its_settings(processor, tmp_path):
    processor.save_pretrained(tmp_path)
    loaded = FilmSarcProcessor.from_pretrained(tmp_path)
    assert (loaded.text_cleaning, loaded.image_size, loaded.word_list) == ("benchmark", 56, processor.word_list)


def test_bad_calls_get_a_clear_error(processor):
    with pytest.raises(InputError, match="limit is 100,000"):
        processor(text="a" * (MAX_CHARACTERS + 1))
    with pytest.raises(ArgumentError):
        processor(text=["a", "b"], images=[posts()[0].image])
    with pytest.raises(InputError, match="must be a string"):
        processor(text=[None])
    with pytest.raises(InputError, match="blank image"):
        processor(text="a")


def test_words_and_attributes():
    assert split_words("<user> It's GREAT, नमस्ते!") == ["user", "it", "s", "great", "नमस्ते"]
    assert parse_attributes("red car,  wet   road,") == ["red car", "wet road"]
    assert parse_attributes(" red car ") == ["red", "car"]
    assert parse_attributes(["red car", " "]) == ["red car"]


def test_both_leaks_are_open_in_the_real_benchmark_and_shut_by_cleaning(real_data):
    test = load_posts("mmsd", data_dir=real_data / "mmsd", photos=False)["test"].to_list()

    def labels_where(kind, rule):
        return [row["label"] for row in test if rule(clean(row["text"], kind))]

    spaced = labels_where("leaky", lambda text: text != " ".join(text.split()))
    assert 2 * sum(spaced) / (len(spaced) + 959) == pytest.approx(0.9262, abs=1e-4)
    assert not labels_where("benchmark", lambda text: text != " ".join(text.split()) or re.search(r"\d", text))
    open_leak, shut = (labels_where(kind, lambda text: "<num>" in text) for kind in ("leaky", "benchmark"))
    assert sum(open_leak) / len(open_leak) > 0.7 and sum(shut) / len(shut) < 0.45


def test_a_new_model_takes_accents_and_mentions_in_any_spelling_alike():
    clean = tiny_model()[1].clean
    spellings = ["@ann caf\u00e9", "@ann.bsky.social cafe\u0301", "@ann@host.example caf\u00e9"]
    assert {clean(text) for text in spellings} == {"<user> caf\u00e9"}


@pytest.mark.parametrize("tag", ["#Sarkasmus", "#ironie", "#ironía", "#irônico", "#سخرية", "#व्यंग्य", "#讽刺#"])
def test_natural_cleaning_leaves_other_languages_whole_and_knows_their_tags(tag):
    typed = "C'est génial, سلام 太好了"
    assert clean(typed, "natural") == strip_all_tags(f"{typed} {tag}") == typed
    assert clean(f"{typed} {tag}", "natural") == f"{typed} #sarcasm"


TAGGED = [
    "Best day /s",
    "Best day ^/s",
    "Best day (/s)",
    "Best day */s*",
    "Best day./s",
    "Best day /S.",
    "Best day #not",
]
TAGGED += ["Best day \\/s", "Best day [/s]", "Best day </sarcasm>", "#Sarcasm Best day", "bEsT dAy EvEr, WoNdErFuL"]
TAGGED += ["Just what I need /s", "What's not to love #sarcasm", "Oh no /s", "Nothing to worry about /s", "sO fUnNy"]
UNTAGGED = [
    "FedEx lost my WiFi router",
    "Writing my PhD in LaTeX",
    "my iPad WiFi is slow",
    "I love #sarcasm",
    "try dir /s in that folder",
    "I get 40 MB /s",
    "5 m/s",
    "shutdown /s /t 0",
    "what does /s mean",
    "and/or /s/ sounds",
]
UNTAGGED += [
    "my #SarcasmDetection paper",
    "I love it #notsarcasm",
    "you forgot the /s",
    "I am #not going",
    "eBay and iPad",
]


@pytest.mark.parametrize("text", TAGGED + UNTAGGED)
def test_a_sarcasm_tag_is_told_from_a_switch_a_unit_and_a_mention(text):
    cleaned = clean(text, "natural")
    assert cleaned.endswith(" #sarcasm") if text in TAGGED else "#sarcas" not in cleaned.lower()
    assert "#sarcasm" not in clean(strip_all_tags(text), "natural")


def styled(first_capital, first_small):
    offsets = {True: first_capital - ord("A"), False: first_small - ord("a")}
    return lambda text: re.sub("[A-Za-z]", lambda letter: chr(ord(letter[0]) + offsets[letter[0].isupper()]), text)


SPELLINGS = {
    "bold": styled(0x1D400, 0x1D41A),
    "sans-serif italic": styled(0x1D608, 0x1D622),
    "monospace": styled(0x1D670, 0x1D68A),
    "full width": styled(0xFF21, 0xFF41),
    "soft hyphens": lambda text: re.sub(r"(\w\w)", "\\1\u00ad", text),
    "zero width": lambda text: "\ufeff" + "\u200b".join(text),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "mojibake": lambda text: text.encode().decode("cp1252"),
}


@pytest.fixture(scope="module")
def untrained():
    model, processor = words_model(text_cleaning="natural")
    processor.languages = ["en"]
    return FilmSarcPipeline(model, processor=processor, device="cpu")


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["What", "a", "lovely", "day,", "it’s", "café", "GREAT", "/s", "🙄"]), max_size=8))
def test_no_spelling_of_a_text_changes_its_score(untrained, words):
    text = " ".join(["Oh the", *words, "again"])
    plain, *others = untrained([text, *(spell(text) for spell in SPELLINGS.values())], batch_size=1)
    assert plain["label"] and dict(zip(SPELLINGS, others, strict=True)) == dict.fromkeys(SPELLINGS, plain)


def test_a_quotation_is_the_context(untrained, monkeypatch):
    monkeypatch.setattr(untrained.processor, "reads_context", True)
    assert untrained("> what a lovely day\n\nit was awful") == untrained("it was awful", context="what a lovely day")
    assert untrained("> a day /s\nno") == untrained("no", context="a day")
    assert split_quotation(">:( no\n>50 people came") == (">:( no\n>50 people came", "")


@pytest.mark.parametrize("piece", ["\u0301\u0323", "#not ", "#not", "/s", "aB", "&amp;", "a\u0336", "> a\n"])
def test_the_longest_hostile_texts_are_cleaned(piece):
    text = "a " + piece * (MAX_CHARACTERS // len(piece) - 2)
    assert clean(text, "natural").startswith(("a", "á", "ạ"))
