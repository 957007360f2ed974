"""Imported before all else, so that an old transformers gets a sentence in place of a missing name."""

from transformers.utils.versions import require_version

NEEDS = "transformers>=5.15"
require_version(NEEDS, f"filmsarc's models need a newer transformers. Run: pip install '{NEEDS}'")
