"""Skip the decoding of packets before `--start`, and still count their samples exactly.

Seeking would be quicker, but it is not sample-accurate in most containers.
"""

from typing import Any

import av

# Each packet of these gives one frame, whose length does not depend on the previous packet.
SKIPPABLE_CODECS = ("aac", "ac3", "alac", "eac3", "flac", "mp2", "mp3", "opus")
PREROLL_SECONDS = 2.0  # decoded before the start, so that the decoder's state has converged
WARMUP_PACKET_COUNT = 8  # the encoder delay shortens the first frames


class PacketSkipper:
    """Learns the sample count of each packet duration from the packets that are decoded."""

    def __init__(self, codec_name: str, start_seconds: float) -> None:
        self.is_enabled = codec_name in SKIPPABLE_CODECS and start_seconds > PREROLL_SECONDS
        self._stop_seconds = start_seconds - PREROLL_SECONDS
        self._sample_counts: dict[int, int] = {}
        self._packet_count = 0

    def add_decoded_packet(self, packet: av.Packet[Any], sample_count: int) -> None:
        self._packet_count += 1
        if self._packet_count > WARMUP_PACKET_COUNT and packet.duration and sample_count:
            self._sample_counts[packet.duration] = sample_count

    def get_skipped_sample_count(self, packet: av.Packet[Any], position_seconds: float) -> int:
        """Return 0 if `packet`, which is at most `position_seconds` in, must be decoded."""
        self.is_enabled &= position_seconds < self._stop_seconds
        return self._sample_counts.get(packet.duration or 0, 0) if self.is_enabled else 0
