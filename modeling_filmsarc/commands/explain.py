import json

from ..evaluation.plots import explain
from ..inference.checkpoint import Checkpoint
from .flags import Parser, given_post


def make_parser() -> Parser:
    parser = Parser("explain")
    parser.add_checkpoint()
    parser.add_post()
    parser.add_output("A .png, .svg or .pdf file. By default explanation.png, and with --json none.")
    parser.add_json()
    parser.add_hardware(batches=False)
    return parser


def main(argv: list[str]) -> int:
    flags = make_parser().parse_intermixed_args(argv)
    if not given_post(flags).keys() & {"text", "image", "writing"}:
        make_parser().error("give a post with --text or --image")
    output = flags.output or (None if flags.json else "explanation.png")
    detector = Checkpoint(flags.checkpoint).load_detector(flags.device, flags.dtype)
    explanation = explain(detector, **given_post(flags), output=output, overwrite=flags.overwrite)
    if flags.json:
        print(json.dumps(explanation, indent=2))
        return 0
    print(f"{explanation['label']}, with a probability of sarcasm of {explanation['probability']:.4f}")
    for key, condition in {"text_alone": "From the text alone", "without_context": "Without its context"}.items():
        if explanation.get(key):
            print(f"{condition}, that would be {explanation[key]['probability']:.4f}")
    shares = "  ".join(f"{name} {share:+.2f}" for name, share in explanation["shares"].items())
    print(*explanation["notes"], f"The logit, {explanation['logit']:+.2f}, is the sum of: {shares}", sep="\n")
    print(f"The figure is in {output}")
    return 0
