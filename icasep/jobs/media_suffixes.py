"""The file name suffixes of audio and video files."""

MEDIA_SUFFIXES = frozenset({
    ".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".caf", ".au",
    ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".mp4", ".mov", ".mkv", ".mka", ".webm",
    ".wv", ".wma", ".ac3", ".eac3", ".mp2", ".m4b", ".m4v", ".3gp", ".avi", ".asf", ".wmv", ".ogv",
    ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".snd", ".bw64", ".weba", ".amb",
    ".flv", ".f4v", ".sph", ".nist", ".dts",
})  # fmt: skip
RAW_SUFFIXES = frozenset({".raw", ".pcm"})
