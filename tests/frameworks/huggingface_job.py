"""Trains a tiny GPT-2 with Hugging Face's Trainer, for ever:  huggingface_job.py healthy|leaking

The model starts from random weights, so nothing is downloaded. The leaking variant keeps the logits of every
step, to look at later.
"""

import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

LEAKING = sys.argv[1] == "leaking"
VOCABULARY, LENGTH = 512, 32
BATCH_SIZE, PAUSE = 4, 0.25


class InspectingTrainer(Trainer):
    def __init__(self, **options):
        super().__init__(**options)
        self.seen_logits = []
        self.confidence = 0.0

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        logits = outputs.logits.detach()
        self.confidence = logits.softmax(dim=-1).max().item()
        if LEAKING:
            self.seen_logits.append(logits)  # keeps
        return (outputs.loss, outputs) if return_outputs else outputs.loss


class Pace(TrainerCallback):
    def on_step_end(self, args, state, control, **objects):
        time.sleep(PAUSE)
        if state.global_step == 25:
            print("ready", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=LENGTH,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(VOCABULARY, (64, LENGTH))]
    arguments = TrainingArguments(
        output_dir="output",
        use_cpu=True,
        per_device_train_batch_size=BATCH_SIZE,
        max_steps=10**9,
        logging_steps=20,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = InspectingTrainer(model=model, args=arguments, train_dataset=texts, callbacks=[Pace()])
    trainer.train()
