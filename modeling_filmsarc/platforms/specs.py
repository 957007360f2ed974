"""How each platform's export is recognized, and where it keeps its posts and their parts, in JMESPath."""

from dataclasses import dataclass, field

from ..errors import Code, Note


@dataclass(frozen=True)
class Platform:
    """Each record of a file is the root of a tree. A node is a page, a post, or a post with its replies.

    Attributes:
        name: The platform. Files of one platform share their posts' keys, so a parent may be in any of them.
        signature: True of some node near the beginning of the file.
        children: From a node to the list of its child nodes.
        post: From a node to the object that holds the post's fields.
        is_post: True of that object if it is a post. Any other leaf node is counted by its `kind`.
        thread_head: From a record to the key of the post that the next record replies to.
        columns: The new columns. These paths, and those below, start from the post. There, `_node` is its node,
            and `_above` is the key of the post that it is nested in.
        key: What replies call the post.
        parents: For each post that it answers or quotes, the `key`, and the `text` if that is embedded.
        notes: Each note is given to the posts of which its path is true.
    """

    name: str
    signature: str
    children: str = "`null`"
    post: str = "@"
    is_post: str = "`true`"
    kind: str = "`null`"
    thread_head: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    key: str = "id"
    parents: str | None = None
    notes: dict[Note, str] = field(default_factory=dict)


_CUT = Note(Code.TRUNCATED_BY_EXPORT, "The export seems to hold only the beginning of the text.")
_NO_BODY = Note(Code.BODY_REMOVED, "The post's body was deleted or removed, so it was not read.")

# X has renamed its fields from tweets to posts, and files have either set of names.
_X_SIGNATURE = (
    "edit_history_tweet_ids || edit_history_post_ids || referenced_tweets || referenced_posts || note_tweet"
    " || note_post || public_metrics || attachments.media_keys"
    " || author_id && (lang || conversation_id || in_reply_to_user_id || reply_settings)"
)
_X_REFERENCES = "(referenced_posts || referenced_tweets)"
_X_POST = f"(({_X_REFERENCES}[?contains(['reposted', 'retweeted'], type) && text] | [0]) || @)"
_X_LONG_TEXT = 'note_post.text || note_tweet.text || "note_post.text" || "note_tweet.text"'  # nested, or flattened
_X_TEXT = f"tweet({_X_LONG_TEXT} || text)"
_X_MEDIA = "[].[url || preview_image_url || media_key][]"
_OLD_X_POST = "(retweeted_status || @ | extended_tweet || @)"
_OLD_X_TEXT = f"({_OLD_X_POST} | full_text || text)"
_REDDIT_POST = "(crosspost_parent_list[0] || @)"
_REDDIT_BODY = f"markdown(unescaped({_REDDIT_POST}.selftext || body))"
_REDDIT_LINK = "full_name('t3', link_id || match('/comments/([a-z0-9]+)', link))"
_BLUESKY_QUOTE = (
    "(embed.record | record || @ | match('(.+/app.bsky.feed.post/.+)', uri) && {key: uri, text: value.text})"
)
_MASTODON_TEXT = "lines([spoiler_text, html(content)])"

LABEL_STUDIO = Platform(
    "Label Studio",
    signature="type(data) == 'object' && type(annotations) == 'array'",
    post="type(data) == 'object' && task(@)",
)
TWARC_TABLE = Platform(
    "X",
    signature="contains(keys(@), 'attachments.media')",
    columns={
        "text": f"tweet(newlines({_X_LONG_TEXT} || text))",
        "image": f'"attachments.media"{_X_MEDIA} || "attachments.media_keys"',
        "date": "created_at",
    },
    parents='[{key: "referenced_tweets.replied_to.id"}, {key: "referenced_tweets.quoted.id"}]',
    notes={_CUT: f"!({_X_LONG_TEXT}) && is_cut(text)"},
)
X_API = Platform(
    "X",
    # Many a table of a user's own has an `author_id`, so that alone counts only in a page.
    signature=f"id && text && ({_X_SIGNATURE}) || !text && ([data][] | [?id && text && author_id])",
    children="!(id || text) && (data || meta || errors) && [with_includes(@), errors][]",
    is_post="text != null || attachments",
    kind="(detail || title || message) && 'error'",
    columns={
        "text": f"{_X_POST} | {_X_TEXT}",
        "image": f"{_X_POST}.attachments || attachments | media{_X_MEDIA} || media_keys",
        "date": "created_at",
    },
    parents=f"{_X_POST} | {_X_REFERENCES} | [[?type == 'replied_to'], [?type == 'quoted']][]"
    f".{{key: id, text: {_X_TEXT}}}",
    notes={_CUT: f"{_X_POST} | !({_X_LONG_TEXT}) && is_cut(text)"},
)
X_ARCHIVE = Platform(
    "X",
    signature="tweet || @ | id_str && (full_text || text)",
    post="tweet || @",
    is_post="not_null(full_text, text) != null",
    kind="keys(@)[0]",
    columns={
        "id": "id_str",
        "text": f"full_text(tweet({_OLD_X_TEXT}))",
        "image": f"archived(id_str, {_OLD_X_POST} | (extended_entities.media || entities.media)[].media_url_https)",
        "date": "date(created_at)",
    },
    key="id_str",
    # An archive shows a quote only by the link to the quoted post.
    parents="retweeted_status || @ | [{key: in_reply_to_status_id_str}, {"
    "key: quoted_status_id_str || quoted_status.id_str"
    " || match('//(?:twitter|x)[.]com/[^/]+/status/([0-9]+)(?:[?]|$)', entities.urls[-1].expanded_url),"
    f" text: quoted_status | tweet({_OLD_X_TEXT})}}]",
    notes={
        _CUT: f"{_OLD_X_POST}.truncated == `true` || ({_OLD_X_TEXT} | is_cut(@) && full_text(tweet(@)) == tweet(@))"
    },
)
# The Python SDK dumps the same objects, with their fields' names in snake case.
BLUESKY = Platform(
    "Bluesky",
    signature="post || @ | uri && record",
    children="not_null(feed, posts, notifications, thread_root(thread), replies)",
    post="post || without(@, 'replies')",
    is_post="uri && (record.text != null || record.embed || notFound || not_found || blocked)",
    kind="error && 'error' || record.\"$type\" || record.py_type",
    columns={
        "id": "uri",
        "text": "record.text || !record && (blocked && '[unavailable]' || '[deleted]')",
        "image": "embed.media || embed | (images || items || media)[].fullsize || thumbnail",
        "date": "record.createdAt || record.created_at",
    },
    key="uri",
    parents="[{key: record.reply.parent.uri || _node.reply.parent.uri || _above, text: _node.reply.parent.record.text},"
    f" {_BLUESKY_QUOTE} || (record | {_BLUESKY_QUOTE})]",
)
# Its first version wraps a commit in an event, and its second in a frame.
JETSTREAM = Platform(
    "Bluesky",
    signature="payload || @ | did && (time_us && kind || seq && rkey)",
    post="merge(payload || @, commit || `{}`) | without(@, 'commit')",
    is_post="collection == 'app.bsky.feed.post' && record",
    kind="commit || payload || @ | operation && join(' ', [operation, collection]) || kind || \"$type\" || py_type",
    columns={
        "id": "join('/', ['at:/', did, collection, rkey])",
        "text": "record.text",
        "image": "blobs(did, record.embed.media || record.embed)",
        "date": "record.createdAt || record.created_at",
    },
    key="join('/', ['at:/', did, collection, rkey])",
    parents=f"[{{key: record.reply.parent.uri}}, record | {_BLUESKY_QUOTE}]",
)
MASTODON = Platform(
    "Mastodon",
    signature="content != null && media_attachments != null && !text",
    children="not_null(statuses, descendants != null && [ancestors, descendants][])",
    is_post="content != null || media_attachments",
    kind="error && 'error'",
    columns={
        "text": f"reblog || @ | {_MASTODON_TEXT}",
        "image": "(reblog || @).media_attachments[?type != 'audio'].[type == 'image' && url || preview_url"
        " || remote_url][]",
        "date": "created_at",
    },
    parents="reblog || @ | [{key: in_reply_to_id},"
    f" quote | {{key: quoted_status.id || quoted_status_id, text: quoted_status | {_MASTODON_TEXT}}}]",
)
# An archive has only the address of a boosted post, so its `Announce` is no post.
MASTODON_ARCHIVE = Platform(
    "Mastodon",
    signature="type == 'Create' && object.content != null",
    children="orderedItems",
    post="object",
    is_post="content != null",
    kind="type == 'Announce' && 'boost' || type",
    columns={
        "text": "lines([summary, html(content)])",
        "image": "attachment[].[match('^(image)/', mediaType) && (match('^(?!https?:).*?(media_attachments/.+)', url)"
        " || url) || icon.url][]",
        "date": "published",
    },
    parents="[{key: inReplyTo}, {key: quoteUri || match('(.+)', quote)}]",
)
# A comment has a `body`, and so has a submission in the files of a data request.
REDDIT = Platform(
    "Reddit",
    signature="contains(['t1', 't3'], kind) && data || !contains(keys(@), 'text') && (title && selftext != null"
    " || body != null && (subreddit || match('^(t[13])_', parent_id || link_id)))",
    children="kind != 'more' && not_null(data.children, data.replies.data.children, json.data.things, data)",
    post="contains(['t1', 't3'], kind) && without(data, 'replies') || !(kind && data) && @",
    is_post="not_null(title, body) != null",
    kind="kind || error && 'error'",
    thread_head="kind == 'Listing' && !(data.children[1])"
    " && full_name('t3', data.children[?kind == 't3'].data.id | [0])",
    columns={
        "text": f"title && lines([unescaped(title), {_REDDIT_BODY} | !is_gone(@) && @]) || {_REDDIT_BODY}",
        # A gallery or the images in a text, else a linked image, else a video's still.
        "image": f"{_REDDIT_POST} | in_order(media_metadata, gallery_data.items[].media_id)"
        "[?!match('^(emote)', id)].[s.u || s.gif][]"
        " || match('(?i)(.+[.](?:jpe?g|png|gif|webp)(?:[?].*)?)$', url || media)"
        " || (!is_self && post_hint != 'link' && preview.images[0].source.url)"
        " | [@][] | [?@] | [].unescaped(@)",
        "date": "date(created_utc)",
    },
    key="full_name(title && 't3' || 't1', id)",
    # A parent's id may lack the prefix that tells a comment from a submission.
    parents=f"!title && ({{link: {_REDDIT_LINK}, parent: parent_id || parent || _above, title: link_title}}"
    " | link && (!parent || full_name('t3', parent) == link) && [{key: link, text: unescaped(title)}]"
    " || [{key: full_name('t1', parent)}, {key: !link && full_name('t3', parent)}])",
    notes={_NO_BODY: f"title && is_gone({_REDDIT_POST}.selftext || body)"},
)
YOUTUBE = Platform(
    "YouTube",
    signature="match('^(youtube#comment)', kind) || snippet.topLevelComment",
    children="not_null(items, replies.comments)",
    post="snippet.topLevelComment || @ | snippet && merge({id: id}, snippet)",
    is_post="not_null(textOriginal, textDisplay) != null",
    kind="kind || error && 'error'",
    columns={"text": "textOriginal || html(textDisplay)", "image": "`null`", "date": "publishedAt"},
    parents="[{key: parentId || _above}]",
)
# A message's id is unique only within its chat, and an export of a whole account has many chats.
TELEGRAM = Platform(
    "Telegram",
    signature="chat_id != null && contains(['message', 'service'], type) && date",
    children="not_null(chats.list, with_fields(messages, {chat_id: id}))",
    is_post="type == 'message'",
    kind="action || type",
    columns={
        "text": "telegram(text)",
        "image": "photo || match('^(image)/', mime_type) && file || thumbnail",
        "date": "date",
    },
    key="to_string([chat_id, id])",
    parents="[{key: reply_to_message_id && !reply_to_peer_id && to_string([chat_id, reply_to_message_id])}]",
)
DISCORD = Platform(
    "Discord",
    signature="guild && channel && messages != null",
    children="messages",
    is_post="contains(['Default', 'Reply'], type)",
    kind="type",
    columns={
        "text": "content || forwardedMessage.content",
        "image": "(attachments || forwardedMessage.attachments)"
        "[?match('(?i)[.](jpe?g|png|gif|webp|avif|bmp)$', fileName)].url",
        "date": "timestamp",
    },
    parents="[{key: type == 'Reply' && reference.messageId}]",
)
DISCORD_TABLE = Platform(
    "Discord",
    signature="authorid && content != null && attachments != null && reactions != null",
    columns={"text": "content", "image": "attachments", "date": "date"},
)
YT_DLP = Platform(
    "YouTube",
    signature="title && type(comments) == 'array' && (extractor || comments[0].parent)",
    children="not_null(entries, comments)",
    is_post="not_null(text, html) != null",
    columns={"text": "text || html(html)", "image": "`null`", "date": "date(timestamp)"},
    parents="[{key: parent != 'root' && parent}]",
)

PLATFORMS = (
    *(LABEL_STUDIO, TWARC_TABLE, X_API, X_ARCHIVE, BLUESKY, JETSTREAM, MASTODON, MASTODON_ARCHIVE, REDDIT, YOUTUBE),
    *(TELEGRAM, DISCORD, DISCORD_TABLE, YT_DLP),
)
# An account's archive: the pattern of its files of posts, and that of a file by which it is recognized.
ARCHIVES = {
    r"result\.json": r"result\.json",
    r"tweets?(-part\d+)?\.js": r"tweets?(-part\d+)?\.js",
    r"outbox\.json": r"outbox\.json",
    r"(posts|comments)\.csv": r"(checkfile|statistics|post_votes|comment_votes)\.csv",
}
