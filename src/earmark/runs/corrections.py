from earmark.base.settings import Settings
from earmark.data.clips import Layout


def corrected(settings: Settings, layout: Layout) -> Layout:
    return layout
