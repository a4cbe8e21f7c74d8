"""The ranking that a user gets, which shows itself at a prompt and in a notebook."""

from torchpace import records
from torchpace.ranking import ranking_page, ranking_tables


class Ranking(records.Ranking):
    def __repr__(self) -> str:
        return ranking_tables.text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return str(ranking_page.fragment(self))
