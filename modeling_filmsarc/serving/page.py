"""The page to try a model on. It is also a Space's `app.py`, so it imports nothing of filmsarc."""

import html
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image
from transformers import pipeline

# Pillow reads more, but hands some of those formats to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
BAD_FILE = f"That file cannot be read as a picture. Try one of {', '.join(FORMATS)}."
WAITING = '<div class="verdict waiting">The verdict appears here.</div>'
CSS = """
.gradio-container { max-width: 1040px !important; width: 100% !important; margin: 0 auto !important; }
.html-container { padding: 0 !important; }
#picture .image-frame, #picture .image-frame img { width: 100%; height: 100%; object-fit: contain; }
#examples thead { display: none; }
#examples tbody { display: grid; grid-template-columns: repeat(auto-fit, minmax(230px, 1fr)); }
#examples tr { display: flex; align-items: center; border: 0; }
#examples td { border: 0; text-align: left; }
.intro h1 { font-size: 2rem; margin: 0 0 .2rem; }
.intro p { color: var(--body-text-color-subdued); font-size: 1.05rem; margin: 0; }
.notice { margin-top: .7rem; padding: .5rem .8rem; border-left: 4px solid #d97706; background: #d977061f; }
.verdict { padding: 1.1rem 1.3rem; min-height: 9.5rem; border: 1px solid var(--border-color-primary);
           border-radius: var(--radius-lg); background: var(--background-fill-secondary); }
.verdict.waiting { display: grid; place-items: center; color: var(--body-text-color-subdued); }
.verdict h2 { margin: 0 0 .2rem; font-size: 1.7rem; }
.verdict q { display: block; max-height: 6rem; overflow: auto; overflow-wrap: anywhere; font-style: italic; }
.verdict .bar { height: .7rem; margin: .9rem 0 .4rem; border-radius: 1rem; background: var(--border-color-primary); }
.verdict .bar div { height: 100%; border-radius: 1rem; background: var(--color-accent); }
"""


def build_page(detect: Any, notices: list[str], examples: list[dict[str, Any]], draw: Callable[..., Any]) -> gr.Blocks:
    """`examples` are posts whose `image` is a path. `draw` turns an explanation and its picture into an image."""
    config = detect.model.config
    reads_pictures, reads_attributes = config.reads_pictures, config.reads_attributes

    def judge(path: str | None, text: str | None, attributes: str | None) -> tuple[str, str, Any]:
        if not ((text or "").strip() or (path and config.reads_writing)):
            raise gr.Error("Type the post's text first.", print_exception=False)
        if config.needs_picture and not path:
            raise gr.Error("Add the post's picture first.", print_exception=False)
        try:
            image = Image.open(str(path), formats=FORMATS) if reads_pictures and path else None
        except (OSError, Image.DecompressionBombError):
            raise gr.Error(BAD_FILE, print_exception=False) from None
        try:
            image = detect.processor.open_picture(image) if image else None
            answer = detect.explain({"text": text or "", "image": image, "attributes": attributes})
        except ValueError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from None
        words = answer["attributes"]
        # Without a comma, a single phrase would be read back as several words.
        typed = f"{words[0]}," if len(words) == 1 and " " in words[0] else ", ".join(words)
        return (
            _verdict(text or answer.get("writing", ""), answer),
            typed,
            gr.update(value=draw(answer, image), visible=True),
        )

    with gr.Blocks(title="filmsarc", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gr.HTML(
            '<div class="intro"><h1>Is it sarcastic?</h1>'
            "<p>filmsarc reads a post's words against its picture.</p></div>"
            + "".join(f'<div class="notice">{html.escape(notice)}</div>' for notice in notices),
            padding=False,
        )
        with gr.Row():
            picture = gr.Image(
                label="Picture", type="filepath", image_mode=None, sources=["upload", "clipboard"], buttons=[],
                height=404, visible=reads_pictures, elem_id="picture",
            )  # fmt: skip
            _explain_bad_files(picture)
            with gr.Column():
                text = gr.Textbox(label="Text", placeholder="Lovely, clean, pleasant train home", max_lines=6)
                hint = "Left empty, they are taken from the picture. Edit them and check again."
                attributes = gr.Textbox(
                    label="Attribute words",
                    info="What the picture shows, separated by commas." if config.needs_attributes else hint,
                    visible=reads_attributes,
                )
                button = gr.Button("Check", variant="primary")
                verdict = gr.HTML(WAITING, elem_id="verdict", padding=False)
        why = gr.Image(
            show_label=False, format="png", interactive=False, buttons=["download"], visible=False, elem_id="why"
        )
        if examples:
            rows = [[post.get("image"), post["text"], ", ".join(post.get("attributes", []))] for post in examples]
            columns = [index for index, shown in enumerate((reads_pictures, True, config.needs_attributes)) if shown]
            fields = [picture, text, attributes]
            gr.Examples(
                [[row[i] for i in columns] for row in rows],
                [fields[i] for i in columns],
                cache_examples=False,
                elem_id="examples",
            )

        submit = [button.click, text.submit, attributes.submit]
        checked = gr.on(submit, judge, [picture, text, attributes], [verdict, attributes, why], api_name="check")
        checked.failure(lambda: (WAITING, gr.update(visible=False)), None, [verdict, why], api_visibility="private")
        # The last picture's words must not be taken for this one's.
        stale = [verdict] if config.needs_attributes else [verdict, attributes]
        picture.change(None, None, stale, js=f"() => {json.dumps(WAITING if len(stale) == 1 else [WAITING, ''])}")
        picture.change(lambda: gr.update(visible=False), None, why, show_progress="hidden", api_visibility="private")
    return page


def launch(page: gr.Blocks, **options: Any) -> Any:
    theme = gr.themes.Default(primary_hue="indigo")
    theme.set(body_text_color_subdued="*neutral_500")
    return page.launch(theme=theme, css=CSS, footer_links=[], max_file_size="50mb", ssr_mode=False, **options)


def _explain_bad_files(picture: Any) -> None:
    """Gradio opens an upload before `judge` sees it, and would show a failure only as "Error"."""
    preprocess = picture.preprocess

    def explained(payload: Any) -> Any:
        try:
            return preprocess(payload)
        except (OSError, ValueError, Image.DecompressionBombError):
            raise gr.Error(BAD_FILE, print_exception=False) from None

    picture.preprocess = explained


def _verdict(text: str, answer: dict[str, Any]) -> str:
    sarcastic = answer["label"] == "sarcastic"
    probability = answer["probability"]
    return (
        f'<div class="verdict"><h2>{"Sarcastic" if sarcastic else "Not sarcastic"}</h2><q>{html.escape(text)}</q>'
        f'<div class="bar"><div style="width: {probability:.1%}"></div></div>'
        f"Probability of sarcasm: <b>{probability:.1%}</b></div>"
    )


if __name__ == "__main__":
    from explanation_figure import explanation_image  # beside this file in a Space

    here = Path(__file__).parent
    space = json.loads((here / "space.json").read_bytes())
    posts = [{**post, "image": str(here / post["image"])} if "image" in post else post for post in space["examples"]]
    source = {"model": space["model"], "revision": space["revision"], "trust_remote_code": True}
    detect = pipeline("sarcasm-detection", **source)  # type: ignore[call-overload]
    launch(build_page(detect, space["notices"], posts, explanation_image))
