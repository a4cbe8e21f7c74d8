"""The decision rule: from paired readings to a finding. Pure functions."""
