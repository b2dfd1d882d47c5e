"""The Hugging Face Trainer. avfeed's subclass takes loaders, and keeps rows that are not `valid` out of the loss.

torchrun --standalone --nproc-per-node 2 train_transformers.py speech/ runs/transformers
"""

import task
import torch
from transformers import TrainingArguments

from avfeed.integrations.transformers import Trainer


def metrics(evaluation):
    right = evaluation.predictions.argmax(1) == evaluation.label_ids
    return {"items": len(right), "accuracy": right.mean()}


def main():
    args = task.parser(__doc__).parse_args()
    settings = TrainingArguments(  # this starts the process group, so it comes before the loaders
        args.output,
        num_train_epochs=args.epochs,
        gradient_accumulation_steps=args.accumulate,
        save_steps=args.save_every,
        save_total_limit=2,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    model = task.Model()
    trainer = Trainer(
        model,
        settings,
        train_dataset=task.loader(args, step_multiple=args.accumulate),
        eval_dataset=task.loader(args, shuffle=False),
        optimizers=(task.optimizer(model.to(settings.device)), None),
        compute_metrics=metrics,
    )
    # The state is written last. `resume_from_checkpoint=True` would also take a checkpoint that a kill cut short.
    folder = task.latest(path.parent for path in args.output.glob("checkpoint-*/trainer_state.json"))
    trainer.train(resume_from_checkpoint=folder and str(folder))
    found = trainer.evaluate()
    task.report(found["eval_loss"], found["eval_items"])


if __name__ == "__main__":
    main()
    task.finish()
