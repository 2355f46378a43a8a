"""The method itself, with no torch: records, the tag format, rewards and advantages."""
