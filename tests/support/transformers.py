"""Small transformers of each family, with weights large enough to make attention matter."""

import pytest

from .models import F, Function, nn, torch

transformers = pytest.importorskip("transformers")

TOKENS, WORDS = 6, 40
_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_BERT = {**_SIZES, "vocab_size": WORDS, "intermediate_size": 24, "initializer_range": 0.3}


def texts(count=48, tokens=TOKENS):
    lengths = torch.randint(2, tokens + 1, (count, 1))
    mask = (torch.arange(tokens) < lengths).long()
    return {"input_ids": torch.randint(2, WORDS, (count, tokens)) * mask, "attention_mask": mask}


def bert(**options):
    model = transformers.BertModel(transformers.BertConfig(**_BERT | options))
    return model, texts() | {"token_type_ids": torch.randint(2, (48, TOKENS))}


def distilbert(tokens=TOKENS, **options):
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24, "initializer_range": 0.3}
    config = transformers.DistilBertConfig(vocab_size=WORDS, **sizes | options)
    return transformers.DistilBertForSequenceClassification(config), texts(tokens=tokens)


class Embedder(nn.Module):
    """As sentence-transformers pools MiniLM."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids, attention_mask):
        states = self.encoder(input_ids, attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).expand(states.size()).float()
        return F.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1e-9))


def gpt2(**constants):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=WORDS, initializer_range=0.3, **sizes)
    return transformers.GPT2LMHeadModel(config), texts() | constants


def llama():
    config = transformers.LlamaConfig(**_BERT, num_key_value_heads=1)
    return transformers.LlamaModel(config), {"input_ids": texts()["input_ids"]}


def roberta():
    samples = texts()
    samples["input_ids"][samples["attention_mask"] == 0] = 1
    return transformers.RobertaModel(transformers.RobertaConfig(**_BERT), False), samples


def vit():
    sizes = _SIZES | {"num_hidden_layers": 2, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(**sizes, intermediate_size=24, initializer_range=0.2)
    model = transformers.ViTForImageClassification(config)
    return model, {"pixel_values": torch.randn(48, 3, 8, 8)}


def encoder():
    layer = nn.TransformerEncoderLayer(12, 3, 20, activation="gelu", batch_first=True)
    padding = texts()["attention_mask"] == 0
    samples = {"src": torch.randn(48, TOKENS, 12), "src_key_padding_mask": padding}
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=False), samples


def cross_attention():
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    return Function(lambda x, f: f(x[:, :3], x, x)[0], attention), torch.randn(48, TOKENS, 8)


def written_out():
    def forward(x, projection):
        q, k, v = projection(x).chunk(3, -1)
        scores = (q @ k.mT).masked_fill(torch.ones(8, 8).triu(1).bool(), float("-inf"))
        return (scores / 2).softmax(-1) @ v

    return Function(forward, nn.Linear(5, 12)), 3 * torch.randn(48, 8, 5)


FAMILIES = {
    "bert": bert,
    "eager bert": lambda: bert(attn_implementation="eager"),
    "distilbert": distilbert,
    "minilm": lambda: (Embedder(bert()[0]), texts()),
    "roberta": roberta,
    "gpt2": gpt2,
    "gpt2's next token": lambda: gpt2(logits_to_keep=1),
    "llama": llama,
    "vit": vit,
    "encoder": encoder,
    "cross attention": cross_attention,
    "written out": written_out,
}


def made(make):
    torch.manual_seed(0)
    model, samples = make()
    return model.eval(), samples


def first(samples, count):
    """Without the keywords that are no batch."""
    if isinstance(samples, dict):
        return {name: x[:count] for name, x in samples.items() if torch.is_tensor(x)}
    return samples[:count]


def in_the_clear(model, samples):
    """Gradients stay on, which keeps PyTorch from the kernels that zero the padded rows."""
    result = model(**samples) if isinstance(samples, dict) else model(samples)
    if torch.is_tensor(result):
        return result.detach().numpy()
    return {name: y.detach().numpy() for name, y in result.items() if torch.is_tensor(y)}
