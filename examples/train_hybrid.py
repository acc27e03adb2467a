"""Trains a tiny Qwen3-Next, whose delta-net and attention layers both run on Truchet.

It learns one random sequence by heart. Without a GPU it runs on the emulator.
"""

import torch
import transformers
import truchet.transformers  # noqa: F401, since importing it is what registers "truchet".

VOCABULARY = 32
TOKENS = 80
STEPS = 8


def make_model() -> torch.nn.Module:
    config = transformers.AutoConfig.for_model(
        "qwen3_next",
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        mlp_only_layers=[0, 1],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
    )
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(  # type: ignore[no-untyped-call]
        config, attn_implementation="truchet"
    )
    return model


def train(device: str) -> list[float]:
    """The weights stay in f32, and autocast gives the kernels bf16."""
    torch.manual_seed(0)
    model = make_model().to(device).train()
    tokens = torch.randint(VOCABULARY, (1, TOKENS), device=device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    losses = []
    for step in range(STEPS):
        with torch.autocast(device, torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"step {step}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    train("cuda" if torch.cuda.is_available() else "cpu")
