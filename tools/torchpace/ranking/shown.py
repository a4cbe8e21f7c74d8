"""The ranking that a user gets, which shows itself at a prompt and in a notebook."""

from torchpace import records
from torchpace.ranking import ranking_page, ranking_tables


class Ranking(records.Ranking):
    def __repr__(self) -> str:
        return ranking_tables.text(self)

    __str__ = __repr__

    def to_html(self) -> str:
        """A page that needs no other file."""
        return ranking_page.page(self)

    def _repr_html_(self) -> str:
        return str(ranking_page.fragment(self))
