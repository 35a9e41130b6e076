"""The bounded view of a recording that fitting, scoring and diagnosis share."""
