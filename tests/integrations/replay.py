"""Small loaders for one process that plays the first of several ranks, and what they should give after a resume."""

from itertools import islice

from avfeed import Loader

EPOCHS = 2


def numbers(world_size, count=25, **options):
    return Loader(range(count), batch_size=2, rank=0, world_size=world_size, workers=0, output="torch", **options)


def rest(old, trained, new):
    """The (epoch, items) of each batch of `new`, once it has taken over from `old` after `trained` batches."""
    list(islice(old.forever(), trained))
    new.load_state_dict(old.state_dict())
    batches = []
    while (epoch := new.epoch) < EPOCHS:
        batches += [(epoch, batch["index"].tolist()) for batch in new]
    return batches
