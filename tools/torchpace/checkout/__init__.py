"""From what the user names (a config, refs, pins) to built sides that can be measured."""
