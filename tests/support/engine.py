"""What the engine does on the way to a batch, which a loader's caller does not see."""

from itertools import islice

import avfeed
from avfeed._base.buffers import Pool, PrivateMemory
from avfeed._fill.binding import bind


def sent_to_device(source, recipe, **options):
    """An epoch's batches as the workers hand them over for the copy to a device."""
    with avfeed.Loader(source, recipe, device="cpu", workers=0, shuffle=False, **options) as loader:
        plans = islice(loader._schedule.stream(loader._position), len(loader))
        return [loader._builder.make(plan, Pool(PrivateMemory())).batch for plan in plans]


def prefetch(recipe, item, key):
    """Prefetch what the sample with this key will read."""
    bound = bind(recipe, [item.catalog])
    bound.prefetch(bound.media_of(item.catalog), item.index, key)
