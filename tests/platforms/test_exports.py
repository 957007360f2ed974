"""Each platform's forms of post give the text that a reader saw, and its images."""

import json
import zipfile

import pytest
from helpers import codes, posts, write_rows

from modeling_filmsarc.errors import Code, InputError, LabelError
from modeling_filmsarc.platforms.reader import PostOpener
from modeling_filmsarc.tables.columns import LabelOptions, PostReader
from modeling_filmsarc.training.settings import parse_flags

A, B = "http://127.0.0.1:9/a.png", "http://127.0.0.1:9/b.png"  # never fetched
PHOTO, VIDEO = {"media_key": "3_1", "type": "photo", "url": A}, {"media_key": "7_2", "preview_image_url": B}


def read(path, **options):
    options = LabelOptions(**options)
    (source,) = PostOpener.from_options(options, reads_writing=False).open(path)
    reader = PostReader(source, options, ["text"], ["id", "image", "label"])
    return [reader.read(*row) for row in source.rows()]


def seen(path, **options):
    found = read(path, **options)
    assert not any(post.error for post in found)
    return [(post.text, *post.images) for post in found]


@pytest.fixture(params=["lines", "list", "indented"])
def saved(request, tmp_path):
    def save(*records):
        texts = {"lines": "\n".join(map(json.dumps, records)), "list": json.dumps(records)}
        texts["indented"] = json.dumps(records[0] if len(records) == 1 else records, indent=1)
        (path := tmp_path / "export.json").write_text(texts[request.param])
        return path

    return save


def test_pages_of_the_x_api(saved):
    long = {"id": "9", "text": "So… https://t.co/x", "note_tweet": {"text": "So long"}}
    data = [
        {"id": "1", "text": "Fish &amp; chips https://t.co/a", "attachments": {"media_keys": ["7_2", "3_1"]}},
        {"id": "2", "text": "RT @ann: So…", "referenced_tweets": [{"type": "retweeted", "id": "9"}]},
        {"id": "3", "text": "Sure https://t.co/q", "referenced_tweets": [{"type": "quoted", "id": "9"}]},
        {"id": "4", "text": "RT @ann: gone", "referenced_tweets": [{"type": "retweeted", "id": "8"}]},
        {"id": "5", "text": "No media", "attachments": {"media_keys": ["3_7"]}},
    ]
    includes = {"media": [PHOTO, VIDEO], "tweets": [long | {"attachments": {"media_keys": ["3_1"]}}]}
    path = saved({"meta": {"result_count": 0}}, {"data": data, "includes": includes}, {"data": long}, {"errors": [{}]})
    assert seen(path) == [("Fish & chips", B, A), ("So long", A), ("Sure",), ("gone",), ("No media",), ("So long",)]
    assert codes(read(path)[4]) == [Code.MISSING_IMAGE]


def test_flattened_tweets_and_twarcs_csv(saved, tmp_path):
    flat = {
        "id": "1",
        "text": "a\nb",
        "author": {"bio": "me"},
        "attachments": {"media_keys": ["3_1"], "media": [PHOTO]},
    }
    assert seen(saved(flat)) == seen(saved(flat), image_column="attachments") == [("a\nb", A)]
    assert seen(saved(flat), text_column="author.bio", image_column="attachments.media[].url") == [("me", A)]
    with pytest.raises(InputError, match="no column 'author.name'"):
        read(saved(flat), text_column="author.name")
    rows = [
        {"id": 1, "Text": text, " Attachments.Media": media}
        for text, media in [("a\\nb", json.dumps([VIDEO])), ("[1]", "")]
    ]
    assert seen(write_rows(tmp_path / "t.csv", rows)) == [("a\nb", B), ("[1]",)]


def test_an_x_archive(tmp_path):
    whole = "Fish & chips " * 30
    media = {"media": [{"media_url_https": url, "url": "https://t.co/a"} for url in (A, B)]}
    tweets = [
        {"id_str": "7", "full_text": "Hi https://t.co/a", "extended_entities": media, "entities": {"media": []}},
        {"id_str": "8", "full_text": f"@ann {whole[:270].replace('&', '&amp;')}… https://t.co/b"},
    ]
    tweets[0]["created_at"] = "Fri Sep 18 18:36:15 +0000 2020"
    (tmp_path / "data").mkdir()
    files = {"tweets": [{"tweet": one} for one in tweets], "note-tweet": [{"noteTweet": {"core": {"text": whole}}}]}
    for name, records in files.items():
        (tmp_path / f"data/{name}.js").write_text(f"window.YTD.some_name.part0 = {json.dumps(records, indent=1)}")
    assert seen(tmp_path) == seen(tmp_path / "data/tweets.js") == [("Hi", A, B), (whole,)]
    (source,) = PostOpener().open(tmp_path)
    assert {"id": "7", "date": "2020-09-18T18:36:15+00:00"}.items() <= next(source.rows())[1].items()


def test_bluesky(saved):
    images = {"images": [{"thumb": B, "fullsize": A}]}
    embeds = [images, {"record": {"record": {}}, "media": images}, {"items": [{"fullsize": A}, {"fullsize": B}]}]
    embeds += [{"playlist": A, "thumbnail": B}, {"external": {"thumb": A}}, {"record": {"embeds": [images]}}, None]
    views = [{"uri": "at://1", "record": {"text": "a &amp; b"}, "embed": embed} for embed in embeds]
    expected = [("a &amp; b", *images) for images in ([A], [A], [A, B], [B], [], [], [])]
    items = [{"post": view} for view in views]
    for records in ([{"feed": items}], [{"feed": []}, {"posts": views}], items, views):
        assert seen(saved(*records)) == expected


def test_mastodon(saved):
    media = [{"type": "image", "url": A, "preview_url": B}, {"type": "video", "url": "v.mp4", "preview_url": B}]
    content = '<p class="quote-inline">RE: <a href="x">x</a></p><p>a &amp; b<br>c</p><p><a>#<span>tag</span></a></p>'
    status = {"content": content, "spoiler_text": "CW", "media_attachments": [*media, {"type": "audio", "url": A}]}
    boost = {"content": "", "media_attachments": [], "reblog": status}
    assert (
        seen(saved(status, boost)) == seen(saved({"statuses": [status, boost]})) == [("CW\na & b\nc\n#tag", A, B)] * 2
    )


def test_reddit(saved):
    base, still = {"title": "Q &amp; *A*", "selftext": ""}, {"images": [{"source": {"url": f"{B}?a=1&amp;b=2"}}]}
    gallery = {"media_metadata": {"x": {"s": {"u": A}}, "y": {"s": {"gif": B}}, "z": {"status": "failed"}}}
    gallery["gallery_data"] = {"items": [{"media_id": key} for key in "yzx"]}
    forms = [
        {"is_self": True, "selftext": "&gt; **so** [good](http://x) &gt;!really!&lt; /s", "preview": still},
        {"selftext": "[removed]", "url": A},
        gallery,
        {"url": "https://v.example/1", "is_video": True, "preview": still},
        {"url": "https://news.example/1", "post_hint": "link", "preview": still},
        {"crosspost_parent_list": [base | {"url": A}]},
    ]
    title, submissions = "Q & *A*", [base | form for form in forms]
    expected = [
        (title,),
        (title, A),
        (title, B, A),
        (title, f"{B}?a=1&b=2"),
        (title,),
        (title, A),
    ]
    listing = {"kind": "Listing", "data": {"children": [{"kind": "t3", "data": one} for one in submissions]}}
    assert seen(saved(listing)) == seen(saved(*submissions)) == expected
    assert [bool(post.notes) for post in read(saved(listing))] == [False, True, False, False, False, False]


def test_the_images_in_reddits_comments(saved):
    media = {"m": {"id": "m", "s": {"u": A}}, "emote|1": {"id": "emote|1", "s": {"gif": B}}}
    bodies = ["Me ![img](m)", "https://preview.redd.it/m.png?width=1&amp;s=2\n\nMe", ""]
    comments = [{"body": body, "link_id": "t3_a", "media_metadata": media} for body in bodies]
    assert seen(saved(*comments, {"id": "a", "body": ""})) == [("Me", A), ("Me", A), ("", A), ("",)]


def test_jetstreams_hashes_become_addresses(saved):
    def event(embed):
        commit = {"collection": "app.bsky.feed.post", "rkey": "1", "record": {"text": "a", "embed": embed}}
        return {"did": "did:plc:a", "time_us": 1, "kind": "commit", "commit": commit}

    images = {"images": [{"image": {"ref": {"$link": "h1"}}}]}
    image = "https://cdn.bsky.app/img/feed_fullsize/plain/did:plc:a/h1@jpeg"
    embeds = [images, {"media": images}, {"video": {"ref": {"$link": "h2"}}}, {"external": {"thumb": {}}}]
    assert seen(saved(*map(event, embeds))) == [
        ("a", image),
        ("a", image),
        ("a", "https://video.bsky.app/watch/did%3Aplc%3Aa/h2/thumbnail.jpg"),
        ("a",),
    ]


def test_a_text_that_x_has_cut_gets_a_note(saved):
    texts = ["RT @ann: It is so…", "so " * 90 + "so… https://t.co/a", "Well… https://t.co/a", "RT @ann: Whole"]
    texts += ["so " * 92 + "good"]  # cut without an ellipsis
    for fields in ({"id": "1", "edit_history_post_ids": ["1"]}, {"id_str": "1"}):
        found = read(saved(*(fields | {"text": text} for text in texts)))
        assert [Code.TRUNCATED_BY_EXPORT in codes(post) for post in found] == [True, True, False, False, True]
    assert not read(saved({"id": "1", "text": texts[1], "note_post": {"text": texts[1]}}))[0].notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[deleted]", "deleted"),
        ("[deleted by user]", "deleted"),
        (" [removed]\n", "removed"),
        ("[ Removed by Reddit on account of violating the [content policy](/help). ]", "removed"),
        ("@ann's account has been withheld in Ruritania in response to a legal demand. Learn more.", "withheld"),
        ("This Post from @ann has been withheld in response to a report. Learn more.", "withheld"),
        ("@ann's account is temporarily unavailable because it violates the Media Policy. Learn more.", "withheld"),
        ("[deleted] is the best comment here", None),
        ("My pay has been withheld in thanks. Learn more.", None),
    ],
)
def test_a_notice_is_no_post_in_an_export_or_a_table(tmp_path, text, cause):
    records = [
        {"text": text},
        {"body": text, "link_id": "t3_a"},
        {"title": text, "selftext": "[removed]"},
        {"data": {"id": "1", "author_id": "2", "text": text, "withheld": {"country_codes": ["XX"]}}},
    ]
    for record in records:
        (path := tmp_path / "t.json").write_text(json.dumps(record))
        (post,) = read(path)
        assert getattr(post.why_no_verdict(), "code", None) == cause


def test_label_studio(saved, tmp_path):
    def task(*choices):
        results = [[{"from_name": "tone", "value": {"choices": [one]}}] for one in choices]
        annotations = [
            {"result": result, "was_cancelled": one == "skip"} for one, result in zip(choices, results, strict=True)
        ]
        return {
            "id": 3,
            "data": {"text": "a", "image": "/data/local-files/?d=my%20pics/a.png"},
            "annotations": annotations,
        }

    (tmp_path / "my pics").mkdir()
    (tmp_path / "my pics/a.png").touch()
    path = saved(task("Not sarcastic"), task("Sarcastic", "skip", "Sarcastic"), task(), task("yes", "no"))
    found = read(path)
    assert [post.label for post in found] == [0, 1, None, None] and isinstance(found[3].error, LabelError)
    assert (found[0].id, found[0].image) == ("3", str(tmp_path / "my pics/a.png"))
    assert parse_flags(["--dataset", "demo", str(saved(task()))])["dataset"] == ["demo", str(path)]


def test_label_studios_optional_question_leaves_the_other_whole(saved):
    def task(**answers):
        results = [{"from_name": name, "value": {"choices": [answer]}} for name, answer in answers.items()]
        return {"data": {"text": "a"}, "annotations": [{"result": results}]}

    path = saved(task(tone="no"), task(tone="yes", kind="irony"), task(tone="no"))
    assert [post.label for post in read(path, label_column="tone")] == [0, 1, 0]
    assert [post.label for post in read(path)] == [None] * 3
    assert [post.label for post in read(saved(task(tone="no"), task()), label_column="tone")] == [0, None]


@pytest.mark.parametrize("field", ["author_id", "public_metrics"])
def test_a_table_with_some_of_xs_fields_keeps_its_rows_and_its_own_images(tmp_path, field):
    rows = [{"id": 1, "text": "a", field: 7, "photo": "a.png", "meta": meta, "errors": meta} for meta in ("", "seen")]
    (tmp_path / "a.png").touch()
    assert seen(write_rows(tmp_path / "t.csv", rows), image_column="photo") == [("a", str(tmp_path / "a.png"))] * 2


def test_an_exports_paths_stay_inside_its_folder_and_a_plain_tables_need_not(tmp_path):
    (folder := tmp_path / "export").mkdir()
    for path in (folder / "inside.png", secret := tmp_path / "secret.png"):
        path.write_bytes(posts()[0].image)
    (folder / "link.png").symlink_to(secret)
    names = ["inside.png", str(secret), "../secret.png", secret.as_uri(), "link.png"]
    statuses = [{"content": "a", "media_attachments": [{"type": "image", "url": name}]} for name in names]
    (folder / "t.json").write_text(json.dumps(statuses))
    assert [codes(post) for post in read(folder / "t.json")] == [[]] + [[Code.MISSING_IMAGE]] * 4
    table = write_rows(folder / "t.csv", [{"text": "a", "image": secret}])
    assert seen(table) == [("a", str(secret))]
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.write(table, table.name)
    assert codes(read(tmp_path / "t.zip")[0]) == [Code.MISSING_IMAGE]


def test_a_quotation_is_the_context_and_struck_out_words_stay_so(saved):
    markdown = ["&gt; Lovely\n&gt; weather\n\nNo", "1984. Again", "It is ~~awful~~ fine"]
    html = ["<blockquote><p>Lovely<br>weather</p></blockquote><p>No</p>", "1984. Again", "It is <del>awful</del> fine"]
    expected = [("No", "Lovely\nweather"), ("1984. Again", None), ("It is ~~awful~~ fine", None)]
    reddit = [{"body": body, "link_id": "t3_a"} for body in markdown]
    for records in (reddit, [{"content": content, "media_attachments": []} for content in html]):
        (source,) = PostOpener().open(saved(*records))
        assert [(row["text"], row["context"]) for _, row in source.rows()] == expected


def test_a_flattened_x_table_gives_its_whole_texts_and_a_bluesky_like_is_no_post(saved, tmp_path):
    rows = [{"id": 1, "text": "So…", "author_id": 2, "lang": "en", "note_tweet.text": "So long"}]
    assert seen(write_rows(tmp_path / "t.csv", rows)) == [("So long",)]
    records = [{"$type": "app.bsky.feed.post", "text": "a"}, {"$type": "app.bsky.feed.like", "subject": {"uri": "b"}}]
    (source,) = PostOpener().open(saved({"notifications": [{"uri": "at://1", "record": one} for one in records]}))
    assert (source.count, source.skipped) == (1, {"app.bsky.feed.like": 1})


def test_a_table_with_its_own_images_is_no_export(saved):
    other = {"text": "b"}
    assert seen(saved({"id": "1", "text": "a &amp; b", "author_id": "2", "image": A}, other))[0] == ("a &amp; b", A)
    assert seen(saved({"text": "a", "data": [1], "posts": 3, "title": "b", "selftext": ""}, other))[0] == ("a",)
    assert seen(saved({"text": "", "body": "a", "subreddit": "b"}, other)) == [("",), ("b",)]


def test_an_export_scores_as_the_plain_table_does_and_survives_dead_links(
    cli, words_checkpoint, web, tmp_path, monkeypatch
):
    monkeypatch.setattr("modeling_filmsarc.encoding.run_ocr", lambda *_: ("", []))
    web.files = {"a": posts()[0].image, "b": posts()[1].image}
    a, b, gone = (f"{web.url}/{name}" for name in ("a", "b", "gone"))
    statuses = [
        {"content": "<p>a lovely day</p>", "media_attachments": [{"type": "image", "url": url} for url in urls]}
        for urls in ([a], [a, b], [], [gone], [gone, a])
    ]
    (tmp_path / "m.json").write_text(json.dumps(statuses))
    refused = cli("predict", words_checkpoint, tmp_path / "m.json").rows
    assert not web.requests and refused[0]["note_codes"] == Code.MISSING_IMAGE
    result = cli("predict", words_checkpoint, tmp_path / "m.json", "--allow_private_urls")
    table = write_rows(
        tmp_path / "t.csv",
        [{"text": "a lovely day", "image": one} for one in (a, f"{a} {b}", "NA", gone, f"{gone}, {a}")],
    )
    allowed = cli("predict", words_checkpoint, table, "--allow_missing_pictures")
    scores = [row["probability"] for row in result.rows]
    assert scores == [row["probability"] for row in allowed.rows] and result.status == allowed.status == 0
    assert scores[3:] == [scores[2], scores[0]] and len(set(scores)) == 3
    assert ["404" in row["note"] for row in result.rows] == [False] * 3 + [True] * 2
    assert "2 of 5" in result.err and gone in result.err
    assert ["404" in row["error"] for row in cli("predict", words_checkpoint, table).rows] == [False] * 3 + [True] * 2
