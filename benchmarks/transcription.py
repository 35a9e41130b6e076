"""Whisper's word error rate on each command's outputs, and on the best input channel.

The reference is Whisper's transcript of the dry source. Every signal is cut to the speaker's true
turns, so the mixture gets a perfect diarization and is charged only for overlap, room and noise.
"""

from collections.abc import Iterator
from functools import cache

import jiwer
import numpy as np
from mixtures import Mixture
from quality import read_outputs
from transformers import WhisperForConditionalGeneration, WhisperProcessor, set_seed
from trial import TrialFactory

from icasep.arrays import Array
from icasep.dsp.metrics import InnerProducts

HEADINGS = ["Recording", "Run", "Word error rate, %", "Errors", "Words"]
MODEL_NAME = "openai/whisper-base"
BEST_CHANNEL = "best channel"
DECODING_OPTIONS = {
    "language": "en",
    "max_length": 160,  # tokens; more than 30 s of speech
    # Whisper's own remedy for a repetition loop: decode again at a higher temperature.
    "temperature": (0.0, 0.2, 0.4, 0.6),
    "compression_ratio_threshold": 1.35,
}


def generate_rows(
    mixture: Mixture, names: list[str], factory: TrialFactory, seeds: range
) -> Iterator[list[str]]:
    transcribe = factory.cache.cache(transcribe_signals)
    references: list[str] = []
    hypotheses: dict[str, list[str]] = {name: [] for name in [BEST_CHANNEL, *names]}
    for seed in seeds:
        with factory.create_trial(mixture, seed, scored=True) as trial:
            scene = trial.scene
            dry = [signal[mask] for signal, mask in zip(scene.dry, scene.activity, strict=True)]
            references += transcribe(dry, mixture.rate, MODEL_NAME, DECODING_OPTIONS)
            for name, transcripts in hypotheses.items():
                if name == BEST_CHANNEL:
                    candidates = scene.mix.T
                else:
                    trial.run_command(name)
                    candidates = read_outputs(trial)
                signals = [
                    select_best_signal(candidates[:, mask], image[mask])
                    for image, mask in zip(scene.images, scene.activity, strict=True)
                ]
                transcripts += transcribe(signals, mixture.rate, MODEL_NAME, DECODING_OPTIONS)
    word_count = sum(len(reference.split()) for reference in references)
    for name, transcripts in hypotheses.items():
        error_count = sum(map(count_word_errors, references, transcripts, strict=True))
        yield [name, f"{100 * error_count / word_count:.1f}", str(error_count), str(word_count)]


def select_best_signal(candidates: Array, image: Array) -> Array:
    """The row of `candidates` with the highest SI-SDR against a (samples, channels) `image`."""
    products = InnerProducts(image.shape[1], 1, len(candidates))
    products.add_block(image.T[:, None], candidates)
    return candidates[products.compute_ratios()[0].argmax()]


def count_word_errors(reference: str, hypothesis: str) -> int:
    """At most the reference's word count, so that one hallucination cannot dominate the total."""
    counts = jiwer.process_words(reference, hypothesis)
    return min(counts.substitutions + counts.deletions + counts.insertions, len(reference.split()))


@cache
def load_whisper(model_name: str) -> tuple[WhisperProcessor, WhisperForConditionalGeneration]:
    return (
        WhisperProcessor.from_pretrained(model_name),
        WhisperForConditionalGeneration.from_pretrained(model_name),
    )


def transcribe_signals(
    signals: list[Array], rate: int, model_name: str, decoding_options: dict[str, object]
) -> list[str]:
    """Normalized English text of the first 30 s of each signal, at equal peak levels."""
    processor, model = load_whisper(model_name)
    scaled = [0.5 * signal / max(np.abs(signal).max(), 1e-12) for signal in signals]
    inputs = processor(scaled, sampling_rate=rate, return_tensors="pt", return_attention_mask=True)
    set_seed(0)
    tokens = model.generate(**inputs, **decoding_options)
    texts = processor.batch_decode(
        tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
    return [processor.tokenizer.normalize(text) for text in texts]
