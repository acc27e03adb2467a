"""Tiny random models of transformers, with the head dims of the real ones."""

import torch
import transformers

VOCABULARY = 64
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
SLIDING = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
LATENT = {"num_key_value_heads": 2, "kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 64}
# With every expert chosen, rounding cannot send a token elsewhere.
EXPERTS = {"n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
EXPERTS |= {"n_group": 1, "topk_group": 1}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
LINEAR |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
MODELS = {
    "llama": {"head_dim": 128},
    "qwen3": {"head_dim": 128},
    "mistral": {"head_dim": 128, "sliding_window": 12},
    "glm4_moe": {"head_dim": 128, **EXPERTS},
    "gpt2": {"hidden_size": 128, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0},
    "phi3": {"hidden_size": 192},
    "gpt_oss": {"head_dim": 64, "num_local_experts": 2, "num_experts_per_tok": 2, **SLIDING},
    "gemma2": {"head_dim": 256, **SLIDING},
    "gemma3_text": {"head_dim": 256, **SLIDING},
    "gemma4_text": {
        "head_dim": 256,
        "global_head_dim": 512,
        "vocab_size_per_layer_input": VOCABULARY,
        "hidden_size_per_layer_input": 16,
        **SLIDING,
    },
    "llama4_text": {"head_dim": 128, "attention_chunk_size": 16, "moe_layers": []}
    | {"intermediate_size_mlp": 64},
    "qwen3_next": {"head_dim": 256, "mlp_only_layers": [0, 1], **LINEAR},
    "qwen3_5_text": {"head_dim": 256, **LINEAR},
    "kimi_linear": {
        **LATENT,
        "q_lora_rank": None,
        "layer_types": LINEAR["layer_types"],
        "mlp_layer_types": ["dense", "dense"],
        "linear_num_heads": 2,
    },
    "deepseek_v3": {**LATENT, **EXPERTS},
    "deepseek_v32": {**LATENT, **EXPERTS, "index_topk": 512, "index_n_heads": 2},
    "glm4_moe_lite": {**LATENT, **EXPERTS},
    "mimo_v2_flash": {"num_attention_heads": 4, **EXPERTS, **SLIDING},
    "olmo_hybrid": {
        "hidden_size": 256,
        "linear_key_head_dim": 96,
        "linear_value_head_dim": 192,
        **LINEAR,
    },
}


def make_model(name, implementation, dtype):
    """The weights are the same bf16 numbers, whatever the implementation and the type."""
    config = transformers.AutoConfig.for_model(name, **COMMON | MODELS[name])
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=implementation, experts_implementation="eager"
    )
    for key, parameter in model.named_parameters():
        # Gemma 4 leaves the softmax's scale to these weights. At 1, its gradients are all noise.
        if name == "gemma4_text" and key.endswith("q_norm.weight"):
            parameter.data *= len(parameter) ** -0.5
        parameter.data = parameter.data.bfloat16().to(dtype)
    return model
