"""Downloads one of the two test models and writes it as a 16-bit GGUF file: `convert.py NAME FILE`.

llama.cpp's own converter needs PyTorch, which is many times the size of everything else here.
This one knows only SmolLM2 (a Llama) and MiniLM (a BERT).
"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np


class Checkpoint:
    def __init__(self, folder):
        self.folder = folder
        self.config = self.read("config.json")
        self.tokenizer = self.read("tokenizer.json")
        ids = self.tokenizer["model"]["vocab"]
        self.tokens = sorted(ids, key=ids.get)
        self.special = {token["content"] for token in self.tokenizer["added_tokens"] if token["special"]}

    def read(self, name):
        return json.loads((self.folder / name).read_bytes())

    def weights(self):
        """As float32. A safetensors file is a header's length, that JSON header, and the raw tensors."""
        with (self.folder / "model.safetensors").open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = memoryview(file.read())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if name.startswith("pooler.") or name.endswith("position_ids"):
                continue
            raw = data[slice(*entry["data_offsets"])]
            if entry["dtype"] == "BF16":  # The upper half of a float32.
                raw = np.frombuffer(raw, "<u2").astype("<u4") << 16
            yield name, np.frombuffer(raw, "<f4").reshape(entry["shape"])


def describe_shape(writer, checkpoint):
    config = checkpoint.config
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_token_types([kinds[token in checkpoint.special] for token in checkpoint.tokens])


def describe_llama(writer, checkpoint):
    config = checkpoint.config
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(len(checkpoint.tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(checkpoint.tokens)
    merges = checkpoint.tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(merge) if isinstance(merge, list) else merge for merge in merges])
    for role in ("bos", "eos", "pad"):
        getattr(writer, f"add_{role}_token_id")(config[f"{role}_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.read("tokenizer_config.json")["chat_template"])


def describe_bert(writer, checkpoint):
    def spelling(token):
        """WordPiece marks the pieces that go on a word; GGUF marks those that begin one."""
        if token in checkpoint.special:
            return token
        return token[2:] if token.startswith("##") else f"\N{LOWER ONE EIGHTH BLOCK}{token}"

    writer.add_layer_norm_eps(checkpoint.config["layer_norm_eps"])
    writer.add_token_type_count(checkpoint.config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_tokenizer_model("bert")
    writer.add_tokenizer_pre("default")
    writer.add_token_list([spelling(token) for token in checkpoint.tokens])
    roles = {"bos": "[CLS]", "eos": "[SEP]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}
    for role, token in roles.items():
        getattr(writer, f"add_{role}_token_id")(checkpoint.tokens.index(token))


def interleaved(weight, heads):
    """Transformers rotates a head's first half against its second; llama.cpp rotates neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).transpose(0, 2, 1, 3).reshape(weight.shape)


def convert(checkpoint, name, target):
    config, family = checkpoint.config, checkpoint.config["model_type"]
    writer = gguf.GGUFWriter(target, family)
    writer.add_name(name)
    describe_shape(writer, checkpoint)
    {"llama": describe_llama, "bert": describe_bert}[family](writer, checkpoint)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    for source, weight in checkpoint.weights():
        if source.endswith("q_proj.weight"):
            weight = interleaved(weight, config["num_attention_heads"])
        elif source.endswith("k_proj.weight"):
            weight = interleaved(weight, config["num_key_value_heads"])
        # llama.cpp adds vectors and BERT's position and type tables as they are, so they stay float32.
        if weight.ndim > 1 and "position_embeddings" not in source and "token_type" not in source:
            weight = weight.astype(np.float16)
        writer.add_tensor(names.get_name(source, try_suffixes=(".weight", ".bias")), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(name, target):
    with tempfile.TemporaryDirectory() as folder:
        wanted = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        huggingface_hub.snapshot_download(name, local_dir=folder, allow_patterns=wanted)
        convert(Checkpoint(Path(folder)), name, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
