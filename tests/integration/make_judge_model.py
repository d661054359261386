"""Downloads SmolLM2-135M-Instruct and writes it as an 8-bit GGUF for llama.cpp, without PyTorch.

Usage: python make_judge_model.py OUT.gguf (needs gguf and huggingface_hub)
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def read(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


config, tokenizer, chat = (json.loads(read(f"{name}.json")) for name in ("config", "tokenizer", "tokenizer_config"))
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types(
    [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
)
writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(chat["chat_template"])

weights = read("model.safetensors")
header_end = 8 + int.from_bytes(weights[:8], "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, place in json.loads(weights[8:header_end]).items():
    if name == "__metadata__":
        continue
    start, end = (header_end + offset for offset in place["data_offsets"])
    # A bfloat16 is the upper half of a float32.
    tensor = (np.frombuffer(weights[start:end], np.uint16).astype(np.uint32) << 16).view(np.float32)
    tensor = tensor.reshape(place["shape"])
    if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the two rotary halves.
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
    writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(tensor, kind), raw_dtype=kind)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
