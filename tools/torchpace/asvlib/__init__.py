"""The one package that imports asv."""
