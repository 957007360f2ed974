"""One conversation, in every form that a platform gives it, reads as its plain table does."""

import gc
import json
import pickle
import random
import shutil
import tracemalloc
from collections import Counter
from functools import partial

import pandas as pd
import pytest
from helpers import posts, write_rows

from modeling_filmsarc.data.loading import _read_user_posts, read_posts
from modeling_filmsarc.data.registry import DataOptions, FieldSelection
from modeling_filmsarc.errors import Code, InputError
from modeling_filmsarc.platforms.reader import PostOpener
from modeling_filmsarc.post import notice_code
from modeling_filmsarc.tables.columns import PostReader, TableOptions
from modeling_filmsarc.tables.sources import describe_omissions

# Each post's id, text and parent. The first has an image.
TALK = [("1", "the bus is late", None), ("2", "what a lovely day", "1"), ("3", "rain & more rain", "2")]
TEXTS = {key: text for key, text, _ in TALK}
URL, WHEN = "http://127.0.0.1:9/a.png", "2025-01-02T03:04:05+00:00"


def escaped(text):
    return text.replace("&", "&amp;")


def lines(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def with_image(path):
    path.parent.mkdir(parents=True)
    path.write_bytes(posts()[0].image)


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def reddit(url):
    first = {"id": "1", "title": TEXTS["1"], "selftext": "", "url": url}
    parents = {"2": "t3_1", "3": "t1_2"}
    others = [{"id": key, "body": escaped(TEXTS[key]), "parent_id": parents[key], "link_id": "t3_1"} for key in parents]
    return [one | {"created_utc": 1735787045} for one in (first, *others)]


def listing(*things):
    return {"kind": "Listing", "data": {"children": list(things)}}


def thing(fields, *replies):
    fields = {name: cell for name, cell in fields.items() if name not in ("parent_id", "link_id")}
    return {"kind": "t3" if "title" in fields else "t1", "data": fields | {"replies": replies and listing(*replies)}}


MORE = {"kind": "more", "data": {"count": 1, "children": ["9"]}}


def reddit_thread(folder, url):
    first, second, third = reddit(url)
    return lines(folder / "t.json", [listing(thing(first)), listing(thing(second, thing(third), MORE), MORE)])


def reddit_dumps(folder, url):
    first, *comments = reddit(url)
    lines(folder / "comments.jsonl", *reversed(comments))
    return lines(folder / "submissions.jsonl", first).parent


def reddit_archive_service(folder, url):
    return lines(folder / "t.json", {"data": []}, {"data": reddit(url)}, {"data": None, "error": "Timeout"})


def reddit_more_children(folder, url):
    things = [{"kind": "t3" if "title" in one else "t1", "data": one} for one in reddit(url)]
    return lines(folder / "t.json", {"json": {"errors": [], "data": {"things": things}}})


def reddit_request(folder, url):
    shared, link = {"date": WHEN, "subreddit": "buses"}, "https://reddit.test/r/buses/comments/1/late/"
    write_rows(folder / "posts.csv", [{"id": 1, **shared, "title": TEXTS["1"], "url": url, "body": ""}])
    comments = [{"id": key, **shared, "link": link, "parent": up, "body": TEXTS[key]} for key, up in ("2 ", "32")]
    write_rows(folder / "comments.csv", [one | {"parent": one["parent"].strip()} for one in comments])
    write_rows(folder / "post_votes.csv", [{"id": 5, "direction": "up"}])
    return zipped(folder)


def x_api(noun, folder, url):
    def post(key, text, parent):
        kind = "quoted" if key == "3" else "replied_to"
        more = {f"referenced_{noun}s": [{"type": kind, "id": parent}]} if parent else {}
        return {"id": key, f"edit_history_{noun}_ids": [key], "text": escaped(text), "created_at": WHEN} | more

    first, second, third = (post(*one) for one in TALK)
    first |= {"text": "the bus…", f"note_{noun}": {"text": TEXTS["1"]}, "attachments": {"media_keys": ["3_1"]}}
    kind = {"post": "reposted", "tweet": "retweeted"}[noun]
    repost = post("4", "RT @ann: the…", None) | {f"referenced_{noun}s": [{"type": kind, "id": "1"}]}
    includes = {f"{noun}s": [first], "media": [{"media_key": "3_1", "url": url}]}
    pages = [{"data": third}, {"data": [repost, second], "includes": includes}, {"errors": [{"title": "Not Found"}]}]
    return lines(folder / "t.jsonl", *pages, {"meta": {"result_count": 0}})


def twarc_table(folder, url):
    rows = [
        {"id": key, "text": escaped(text), "created_at": WHEN, "referenced_tweets.replied_to.id": parent}
        | {"attachments.media": "" if parent else json.dumps([{"url": url}])}
        for key, text, parent in TALK
    ]
    return write_rows(folder / "t.csv", rows)


def x_archive(folder, _):
    first, second, third = (
        {"id_str": key, "full_text": escaped(text), "created_at": "Thu Jan 02 03:04:05 +0000 2025"}
        for key, text, _ in TALK
    )
    first["extended_entities"] = {"media": [{"media_url_https": "http://127.0.0.1:9/media/Ab.png"}]}
    second["in_reply_to_status_id_str"] = "1"
    third["entities"] = {"urls": [{"expanded_url": "https://x.com/ann/status/2?s=20"}]}
    with_image(folder / "data/tweets_media/1-Ab.png")
    for name, part in {"tweets": [third], "tweets-part1": [first, second], "like": []}.items():
        (folder / f"data/{name}.js").write_text(f"window.YTD.a.part0 = {json.dumps([{'tweet': one} for one in part])}")
    return zipped(folder)


def uri(key):
    return f"at://did:plc:a/app.bsky.feed.post/{key}"


def view(key, url, date="createdAt"):
    embed = {"images": [{"fullsize": url}]} if key == "1" else None
    return {"uri": uri(key), "record": {"text": TEXTS[key], date: WHEN}, "embed": embed}


def bluesky_thread(date, folder, url):
    first, second, third = ({"post": view(key, url, date), "parent": None, "replies": None} for key in TEXTS)
    return lines(folder / "t.json", {"thread": second | {"parent": first, "replies": [third]}})


def bluesky_feed(folder, url):
    quote = {"record": {"uri": uri(7), "value": {"text": TEXTS["2"]}}}
    reply = {"parent": view("1", url) | {"uri": uri(8)}}
    feed = [{"post": view("2", url), "reply": reply}, {"post": view("3", url) | {"embed": quote}}]
    return lines(folder / "t.jsonl", {"feed": [{"post": view("1", url)}]}, {"feed": feed})


def jetstream(has_frames, folder, _):
    def event(key, operation="create", collection="app.bsky.feed.post", **record):
        commit = {"operation": operation, "collection": collection, "rkey": key, "record": record or None}
        if has_frames:
            return {"$type": "message", "payload": {"did": "did:plc:a", "seq": 1, **commit}}
        return {"did": "did:plc:a", "time_us": 1, "kind": "commit", "commit": commit}

    more = {"2": {"reply": {"parent": {"uri": uri(1)}}}, "3": {"embed": {"record": {"uri": uri(2)}}}}
    made = [event(key, text=text, createdAt=WHEN, **more.get(key, {})) for key, text in TEXTS.items()]
    like = event("5", collection="app.bsky.feed.like", subject={"uri": uri(1)})
    return lines(folder / "t.jsonl", *[like] * 150, *made, event("6", "delete"))


def statuses(url):
    return [
        {"id": key, "content": f"<p>{escaped(text)}</p>", "in_reply_to_id": parent, "created_at": WHEN}
        | {"media_attachments": [] if parent else [{"type": "image", "url": url}]}
        for key, text, parent in TALK
    ]


def mastodon_pages(folder, url):
    first, second, third = statuses(url)
    quote = third | {"in_reply_to_id": None, "quote": {"quoted_status": second | {"id": "7"}}}
    boost = {"id": "8", "content": "", "media_attachments": [], "reblog": second, "created_at": WHEN}
    return lines(folder / "t.jsonl", [quote, boost], [], [first])


def mastodon_context(folder, url):
    first, *others = statuses(url)
    return lines(folder / "t.json", {"ancestors": [first], "descendants": others})


def mastodon_archive(folder, _):
    image = {"mediaType": "image/png", "url": "/bucket/media_attachments/files/1/a.png"}
    notes = [
        {"id": key, "content": f"<p>{escaped(text)}</p>", "inReplyTo": parent, "published": WHEN}
        | {"context": "https://mastodon.test/contexts/1", "attachment": [] if parent else [image]}
        for key, text, parent in TALK
    ]
    items = [
        {"type": "Announce", "object": "https://mastodon.test/9"},
        *({"type": "Create", "object": n} for n in notes),
    ]
    with_image(folder / "media_attachments/files/1/a.png")
    lines(folder / "outbox.json", {"type": "OrderedCollection", "orderedItems": items})
    lines(folder / "likes.json", {"orderedItems": ["https://mastodon.test/9"]})
    return zipped(folder)


def youtube(folder, _):
    first, second, third = (
        {"kind": "youtube#comment", "id": key, "snippet": {"textDisplay": escaped(text), "publishedAt": WHEN}}
        for key, text, _ in TALK
    )
    thread = {"kind": "youtube#commentThread", "snippet": {"topLevelComment": first}, "replies": {"comments": [second]}}
    third["snippet"]["parentId"] = "2"
    return lines(folder / "t.jsonl", {"items": [thread]}, {"items": [third]}, {"error": {"code": 403}})


def plain_table(folder, url):
    rows = [
        {"ID": key, "text": text, "Parent ID": parent and f"{parent}.0", "image": None if parent else url, "date": WHEN}
        for key, text, parent in reversed(TALK)
    ]
    return write_rows(folder / "t.csv", rows)


def telegram(folder, _):
    messages = [{"id": 0, "type": "service", "date": WHEN, "action": "create_group", "text": ""}]
    for key, text, parent in TALK:
        formatted = [text[:4], {"type": "bold", "text": text[4:]}] if key == "2" else text
        more = {"reply_to_message_id": int(parent)} if parent else {"photo": "photos/a.png"}
        messages.append({"id": int(key), "type": "message", "date": WHEN, "text": formatted} | more)
    with_image(folder / "photos/a.png")
    return lines(folder / "result.json", {"name": "Buses", "type": "public_supergroup", "id": 7, "messages": messages})


def discord(folder, url):
    messages = [
        {"id": key, "type": "Reply" if parent else "Default", "timestamp": WHEN, "content": text}
        | {"attachments": [] if parent else [{"url": url, "fileName": "a.png"}], "reference": {"messageId": parent}}
        for key, text, parent in TALK
    ]
    return lines(folder / "t.json", {"guild": {"id": "8"}, "channel": {"id": "9"}, "messages": messages})


def yt_dlp(folder, _):
    comments = [{"id": key, "text": text, "parent": up or "root", "timestamp": 1735787045} for key, text, up in TALK]
    return lines(folder / "t.info.json", {"id": "v", "title": "Buses", "extractor": "youtube", "comments": comments})


LIKES = {"create app.bsky.feed.like": 150, "delete app.bsky.feed.post": 1}
# What writes each form, and which of its records are no posts.
FORMS = {
    "reddit_thread": (reddit_thread, {"more": 2}),
    "reddit_dumps": (reddit_dumps, {}),
    "reddit_archive_service": (reddit_archive_service, {"error": 1}),
    "reddit_more_children": (reddit_more_children, {}),
    "reddit_request": (reddit_request, {}),
    "x_api_posts": (partial(x_api, "post"), {"error": 1}),
    "x_api_tweets": (partial(x_api, "tweet"), {"error": 1}),
    "twarc_table": (twarc_table, {}),
    "x_archive": (x_archive, {}),
    "bluesky_thread": (partial(bluesky_thread, "createdAt"), {}),
    "bluesky_sdk": (partial(bluesky_thread, "created_at"), {}),
    "bluesky_feed": (bluesky_feed, {}),
    "jetstream": (partial(jetstream, False), LIKES),
    "jetstream_frames": (partial(jetstream, True), LIKES),
    "mastodon_pages": (mastodon_pages, {}),
    "mastodon_context": (mastodon_context, {}),
    "mastodon_archive": (mastodon_archive, {"boost": 1}),
    "youtube": (youtube, {"error": 1}),
    "telegram": (telegram, {"create_group": 1}),
    "discord": (discord, {}),
    "yt_dlp": (yt_dlp, {}),
    "plain_table": (plain_table, {}),
}
WITHOUT_IMAGES = ("jetstream", "jetstream_frames", "youtube", "yt_dlp")


def written(form, folder, url=URL):
    (folder / form).mkdir()
    return FORMS[form][0](folder / form, url)


def opened(*paths, **options):
    opener = PostOpener.from_options(TableOptions(**options), reads_writing=False)
    return [source for path in paths for source in opener.open(path)]


def contexts(*paths, **options):
    return [row["context"] for source in opened(*paths, **options) for _, row in source.rows()]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_every_post_with_its_context_and_counts_the_rest(form, tmp_path):
    sources, found = opened(written(form, tmp_path)), []
    for source in sources:
        reader = PostReader(source, TableOptions(), ["text", "image"], [])
        for number, row in source.rows():
            post = reader.read(number, row)
            assert not (post.error or post.notes) and row["date"] == WHEN and "replies" not in row
            found.append((post.text, row["context"], len(post.images)))
    expected = [(text, TEXTS.get(parent), int(not parent and form not in WITHOUT_IMAGES)) for _, text, parent in TALK]
    assert Counter(found) == Counter(expected) and sum(source.count for source in sources) == 3
    assert sum((source.skipped for source in sources), Counter()) == FORMS[form][1]
    assert sum((source.count_replies() for source in sources), Counter()) == {"found": 2}


def test_each_form_scores_as_the_table_of_its_texts_contexts_and_images(
    cli, words_checkpoint, web, tmp_path, monkeypatch
):
    monkeypatch.setattr("modeling_filmsarc.encoding.run_ocr", lambda *_: ("", []))
    web.files = {"a.png": posts()[0].image}
    url = f"{web.url}/a.png"
    rows = [{"text": text, "context": TEXTS.get(parent), "image": None} for _, text, parent in TALK]
    rows += [rows[0] | {"image": url}, rows[1] | {"context": None}]
    table = cli("predict", words_checkpoint, write_rows(tmp_path / "t.csv", rows)).rows
    bare, second, third, with_photo, alone = (float(row["probability"]) for row in table)
    assert abs(second - alone) > 1e-4 and abs(bare - with_photo) > 1e-4

    result = cli("predict", words_checkpoint, *(written(form, tmp_path, url) for form in FORMS), "--allow_private_urls")
    assert result.status == 0 and len(result.rows) == 3 * len(FORMS) and "310 records" in result.err
    for place, form in enumerate(FORMS):
        scores = {row["text"]: float(row["probability"]) for row in result.rows[3 * place : 3 * place + 3]}
        expected = (bare if form in WITHOUT_IMAGES else with_photo, second, third)
        assert scores == pytest.approx(dict(zip(TEXTS.values(), expected, strict=True)), abs=1e-5), form


def test_posts_that_are_gone_are_counted_and_fail_no_command(cli, words_checkpoint, tmp_path, caplog):
    bodies = ["[deleted]", "fine", "[removed]", "[deleted]", "[unavailable]", ""]
    comments = [{"id": f"c{n}", "body": body, "parent_id": "t1_c0", "label": 1} for n, body in enumerate(bodies)]
    result = cli("predict", words_checkpoint, path := lines(tmp_path / "t.jsonl", *comments))
    assert result.status == 0 and [bool(row["probability"]) for row in result.rows] == [0, 1, 0, 0, 0, 0]
    assert [row["note_codes"] for row in result.rows] == ["deleted", "", "removed", "deleted", "withheld", "empty"]
    assert [post.text for post in read_posts(str(path), DataOptions(), FieldSelection())] == ["fine", ""]
    assert "gone (deleted: 2, removed: 1, withheld: 1)" in caplog.text


def test_a_dataframes_replies_get_their_contexts():
    frame = pd.DataFrame({"id": [1, 2], "parent_id": [2, None], "text": ["a", "b"], "label": [1, 0]})
    assert [post.context for post in _read_user_posts(frame, DataOptions(), FieldSelection())] == ["b", ""]


def test_a_thread_may_be_hundreds_of_replies_deep(tmp_path):
    comment = '{"kind": "t1", "data": {"id": "%d", "body": "b%d", "replies": {"kind": "Listing", "data": {"children": ['
    (path := tmp_path / "t.json").write_text("".join(comment % (n, n) for n in range(250)) + "]}}}}" * 250)
    assert contexts(path) == [None, *(f"b{n}" for n in range(249))]


def test_a_parent_that_is_absent_or_gone_gives_no_context_and_is_counted(tmp_path):
    gone = {"uri": uri(0), "notFound": True}
    thread = {"post": view("1", URL), "parent": gone, "replies": [{"uri": uri(5), "blocked": True}]}
    (source,) = opened(lines(tmp_path / "t.json", {"thread": thread}, {"error": "NotFound"}))
    reader = PostReader(source, TableOptions(), ["text"], [])
    causes = [notice_code(reader.read(*row).text) for row in source.rows()]
    assert causes == [Code.DELETED, None, Code.WITHHELD] and contexts(tmp_path / "t.json")[1] is None
    assert (source.skipped, source.count_replies()) == ({"error": 1}, {"missing": 1})


def test_reddits_ids_of_comments_and_submissions_are_told_apart(tmp_path):
    comments = [
        {"id": "a", "body": "comment", "parent_id": "t3_a", "link_id": "t3_a", "link_title": "cut"},
        {"id": "b", "body": "x", "parent_id": "t1_a", "link_id": "t3_a", "link_title": "cut"},
        {"id": "c", "body": "x", "parent_id": "t3_b", "link_id": "t3_b", "link_title": "only the title"},
        {"id": "d", "body": "x", "parent_id": "t1_z", "link_id": "t3_a", "context": "/r/a/comments/a/?context=3"},
        {"id": "e", "body": "x", "parent_id": "t1_a", "link_id": "t3_a", "context": "my own"},
    ]
    paths = (
        lines(tmp_path / "c.json", *comments),
        lines(tmp_path / "s.json", {"id": "a", "title": "t", "selftext": "s"}),
    )
    assert contexts(*paths) == ["t\ns", "comment", "only the title", None, "my own", None]


@pytest.mark.parametrize("column", ["parent_id", "Parent", "in_reply_to_id"])
def test_a_plain_tables_parents(tmp_path, column):
    cells = [("a", "one", "a"), ("b", "two", "t1_a"), ("c", "x", "NA"), ("c", "y", "b"), ("d", "z", "c")]
    rows = [dict(zip(("id", "said", column), row, strict=True)) for row in cells]
    path = write_rows(tmp_path / "t.csv", rows)
    other = write_rows(tmp_path / "u.csv", [{"id": "e", "said": "x", "parent_id": "a"}])
    assert contexts(path, other, text_column="said") == [None, "one", None, "two", None, None]
    assert "1 of 3 replies" in describe_omissions(opened(path, text_column="said"))[0]
    own = write_rows(tmp_path / "v.csv", [row | {"context": "mine"} for row in rows])
    assert contexts(own, text_column="said") == ["mine"] * 5


def test_a_copy_in_another_process_finds_the_parents_with_or_without_the_database(tmp_path):
    from ray import cloudpickle

    comments, _ = opened(written("reddit_dumps", tmp_path))
    sent, path = cloudpickle.dumps(comments), comments.rows.__self__.index.path
    assert [row["context"] for _, row in pickle.loads(sent).rows()] == [TEXTS["2"], TEXTS["1"]]
    path.unlink()
    assert [row["context"] for _, row in pickle.loads(sent).rows()] == [TEXTS["2"], TEXTS["1"]]


@pytest.mark.slow
def test_parents_are_found_in_flat_memory(tmp_path, request):
    request.addfinalizer(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(700)  # Python's own. Each of jmespath's searches leaves a cycle behind.

    def peak(count):
        def status(number):
            return {"id": number, "in_reply_to_id": count + 1 - number, "content": "é" * 8000, "media_attachments": []}

        path = lines(tmp_path / "t.jsonl", *map(status, range(1, count + 1)))
        tracemalloc.start()
        (source,) = opened(path)
        found = sum(bool(row["context"]) for _, row in source.rows())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert found == count
        return most

    assert peak(40) * 1.5 > peak(400)


def test_a_field_of_any_other_type_gives_rows_or_a_message(tmp_path):
    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    rng = random.Random(0)
    for form in FORMS:
        written(form, tmp_path)
    for path in sorted(tmp_path.glob("*/*.json*")):
        for _ in range(15):
            records = [json.loads(line) for line in path.read_text().splitlines()[-5:]]
            holder, key = rng.choice(list(places(records)))
            holder[key] = rng.choice([None, 7, True, "", "a\ud83d", [], ["a"], [{}], {}, {"a": 1}])
            try:
                (source,) = opened(lines(tmp_path / "changed.json", *records))
                reader = PostReader(source, TableOptions(), [], ["text", "image"])
                assert len([reader.read(*row) for row in source.rows()]) == source.count
            except InputError as error:
                assert "changed.json" in str(error)
