"""Decode one audio stream to a spool of PCM in a single format."""

import os
from collections.abc import Sequence
from typing import IO, cast

import av
from av.container import InputContainer

from icasep.io.ogg import OggIndex
from icasep.io.packet_skipping import PacketSkipper
from icasep.io.pcm import PcmFile
from icasep.io.timestamps import MIN_GAP_SECONDS, MIN_LOSS_SECONDS, Gap, GapDetector
from icasep.settings import Encoding, Layout

ENCODINGS: dict[str, Encoding] = {"s16": "s16le", "s32": "s32le", "s64": "s64le", "dbl": "f64le"}
OPUS_RATES_HZ = (8000, 12000, 16000, 24000, 48000)
MAX_VORBIS_LENGTH_ERROR_SAMPLES = 2048  # FFmpeg's length for a short file is off by one block


class DecodedStream:
    def __init__(
        self,
        source: av.AudioStream,
        spool: IO[bytes],
        ogg_index: OggIndex,
        start_seconds: float = 0,
    ) -> None:
        """`ogg_index` is empty for other containers. Audio before `start_seconds` may be zeroed."""
        self._skipper = PacketSkipper(source.cctx.codec.canonical_name, start_seconds)
        self._has_skipped_packet = False
        self._container_start = (
            cast(InputContainer, source.container).start_time or 0
        ) / av.time_base
        self.source, self._spool, self._ogg_index = source, spool, ogg_index
        format_name = source.container.format.name
        self.is_lossy = _is_lossy(source.cctx)
        if not self.is_lossy:
            source.cctx.options = {"err_detect": "crccheck+explode"}
        self._is_ogg = format_name == "ogg"
        min_gap_seconds = MIN_LOSS_SECONDS if format_name == "flac" else MIN_GAP_SECONDS
        self._detector = GapDetector(min_gap_seconds, is_lagged=self._is_ogg)
        self.sample_count, self.has_format_change = 0, False
        self._frame_format: tuple[int, str, str] | None = None
        self._resampler = av.AudioResampler()
        self._page_offset: int | None = None
        self._is_timestamp_valid = True
        self.container_error = ""  # one that FFmpeg does not report

    @property
    def start_timestamp(self) -> float:
        """Of the first sample, in seconds."""
        if self._detector.start_timestamp is None:
            return float((self.source.start_time or 0) * self.source.time_base)
        return self._detector.start_timestamp

    @property
    def decoded_seconds(self) -> float:
        return self.sample_count / self.layout.rate if self.sample_count else 0.0

    @property
    def gaps(self) -> list[Gap]:
        return self._detector.gaps

    @property
    def declared_sample_count(self) -> int:
        """According to the container. For most formats it is an estimate."""
        return round(float((self.source.duration or 0) * self.source.time_base) * self.layout.rate)

    def decode_packet(self, packet: av.Packet[av.AudioStream] | None) -> str:
        """Return an error message, or "". A `packet` of None flushes the decoder."""
        if self._is_ogg:
            self._inspect_ogg_page(packet.pos if packet else self._page_offset)
        if packet and self._skipper.is_enabled and self._skip_packet(packet):
            return ""
        try:
            if self._has_skipped_packet:
                self.source.cctx.flush_buffers()
                self._spool.truncate(self._spool.seek(self.sample_count * self._stride))
                self._has_skipped_packet = False
            frames = self.source.decode(packet)
            for frame in frames:
                self._add_frame(frame)
            if packet and self._skipper.is_enabled and len(frames) == 1:
                self._skipper.add_decoded_packet(packet, frames[0].samples)
            if packet is None and self._frame_format:
                self._reset_resampler()
                self._add_final_ogg_timestamp()
        except av.FFmpegError as error:
            self._detector.mark_loss()
            return str(error.strerror)
        return ""

    def build_reader(self, origin: float, gaps: Sequence[Gap]) -> PcmFile:
        """Return the audio from the timestamp `origin` on, with silence in `gaps`."""
        rate, declared_count = self.layout.rate, self.declared_sample_count
        length_error = abs(self.sample_count - declared_count)
        is_vorbis = self.source.cctx.codec.name == "vorbis"
        if is_vorbis and not gaps and length_error <= MAX_VORBIS_LENGTH_ERROR_SAMPLES:
            self._spool.truncate(declared_count * self._stride)
        silences = [(0, round((self.start_timestamp - origin) * rate))]
        silences += [(round(gap.position * rate), round(gap.duration * rate)) for gap in gaps]
        reader = PcmFile(self._spool, self.layout, 0, self._spool.seek(0, os.SEEK_END), silences)
        reader.is_lossy = self.is_lossy
        if self.is_lossy:
            channels = enumerate(self._output_format[1].channels)
            reader.lfe_channels = [k for k, channel in channels if channel.name.startswith("LFE")]
        return reader

    def _skip_packet(self, packet: av.Packet[av.AudioStream]) -> bool:
        """Leave a hole in the spool instead of decoding `packet`, if it precedes the start."""
        if not self._frame_format or self._frame_format[0] != self.layout.rate:
            return False
        silence_seconds = max(self.start_timestamp - self._container_start, 0)
        silence_seconds += sum(gap.duration for gap in self.gaps)
        position_seconds = silence_seconds + self.decoded_seconds
        if not (count := self._skipper.get_skipped_sample_count(packet, position_seconds)):
            return False
        timestamp = None
        if self._is_timestamp_valid and packet.pts is not None:
            timestamp = packet.pts * packet.time_base.numerator / packet.time_base.denominator
        self._detector.add_frame(timestamp, count / self.layout.rate)
        self.sample_count += count
        self._has_skipped_packet = True
        return True

    def _inspect_ogg_page(self, offset: int | None) -> None:
        """Only a page's first packet has a real timestamp: the previous page's granule position."""
        is_new_page, self._page_offset = offset != self._page_offset, offset
        is_first = is_new_page and offset in self._ogg_index.first_data_pages
        follows_loss = is_new_page and offset in self._ogg_index.pages_after_loss
        self._is_timestamp_valid = is_new_page and not (is_first or follows_loss)
        if is_first:
            self._detector.reset_clock()
        if follows_loss:
            self._detector.mark_loss()
            self.container_error = "an Ogg page is missing"

    def _add_final_ogg_timestamp(self) -> None:
        """No packet carries the last page's granule position, which may reveal a gap."""
        granule = self._ogg_index.final_granules.get(self._page_offset or 0)
        if granule and self._detector.start_timestamp is not None:
            header = self.source.cctx.extradata or b""
            if header.startswith(b"OpusHead"):
                granule -= int.from_bytes(header[10:12], "little")  # the pre-skip
            self._detector.add_frame(float(granule * self.source.time_base), 0.0)

    def _set_output_format(self, frame: av.AudioFrame) -> None:
        codec, rate = self.source.cctx, frame.rate
        self.original_rate = rate  # of the audio that was encoded
        header = codec.extradata or b""
        if self._is_ogg and header.startswith(b"OpusHead"):
            # FFmpeg decodes all Opus at 48 kHz.
            self.original_rate = int.from_bytes(header[12:16], "little") or rate
            rate = min((each for each in OPUS_RATES_HZ if each >= self.original_rate), default=rate)
        sample_format = frame.format.packed.name.replace("u8", "s16")  # so that silence is zero
        is_24_bit = sample_format == "s32" and 0 < codec.bits_per_raw_sample <= 24
        encoding, channel_count = ENCODINGS.get(sample_format, "f32le"), frame.layout.nb_channels
        self.layout = Layout(encoding, rate, channel_count, "high 24" if is_24_bit else None)
        self._output_format, self._stride = (
            (sample_format, frame.layout, rate),
            self.layout.bytes_per_frame,
        )

    def _add_frame(self, frame: av.AudioFrame) -> None:
        frame_format = (frame.rate, frame.layout.name, frame.format.name)
        if frame_format != self._frame_format:
            if self._frame_format is None:
                self._set_output_format(frame)
            else:
                self.has_format_change |= frame_format[:2] != self._frame_format[:2]
            self._frame_format = frame_format
            self._reset_resampler()
        timestamp = frame.time if self._is_timestamp_valid else None
        self._detector.add_frame(timestamp, frame.samples / frame.rate)
        self._write_frame(frame)

    def _reset_resampler(self) -> None:
        """Flush the resampler, and create one that accepts any input format."""
        self._write_frame(None)
        self._resampler = av.AudioResampler(*self._output_format)

    def _write_frame(self, frame: av.AudioFrame | None) -> None:
        for output in self._resampler.resample(frame):
            self._spool.write(memoryview(output.planes[0])[: output.samples * self._stride])
            self.sample_count += output.samples


def _is_lossy(context: av.AudioCodecContext) -> bool:
    """FFmpeg marks the DTS codec as lossless, but only its Master Audio profiles are."""
    if context.name == "dca":
        return not (context.profile or "").startswith("DTS-HD MA")
    return not (context.codec.lossless or context.name.startswith("pcm_"))
