"""Several files, and conversations."""

import json
from pathlib import Path

import pytest
import tokenizers
import transformers

from boards import TARGETS
from llamaranth import Chat, load_model, open_device
from model_tools.errors import InputError
from model_tools.models.loading import lay_out
from model_tools.train import corpus
from model_tools.train.sources import Files
from tests.model_tools.train.command import run

SMALL = ["--dim", 32, "--hidden", 64, "--layers", 1, "--vocab", 300, "--context", 64]
ANSWERS = {"Who are you?": "A small model.", "Where do you run?": "On an FPGA."}
TURNS = [
    [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    for question, answer in ANSWERS.items()
]
CHATS = [TURNS[0], TURNS[1], TURNS[0] + TURNS[1], TURNS[1] + TURNS[0]]
LINES = "".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS)


@pytest.fixture(autouse=True)
def chats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chats.jsonl").write_text(LINES * 20)


def test_a_model_for_an_sdram_board_learns_to_chat():
    run(*SMALL, "--conversations", "chats.jsonl", "--steps", 150, "-o", "model")
    model = load_model("model")
    assert lay_out(model, TARGETS["ulx3s-25f"]).context == 64
    chat = Chat(open_device(model, "reference"))
    for question, answer in ANSWERS.items():
        reply = chat.send(question).finish()
        assert (reply.text, reply.stop_reason) == (answer, "stop")

    trained_with = tokenizers.Tokenizer.from_file("model/tokenizer.json")
    spelt = [{"role": "system", "content": " Say </s><|user|>\n你好"}, *CHATS[2]]
    ids = model.tokenizer.chat_ids(spelt, add_generation_prompt=False)
    assert corpus.document_ids(spelt, trained_with).tolist() == ids
    assert ids.count(corpus.EOS_ID) == len(spelt)
    oracle = transformers.AutoTokenizer.from_pretrained("model")
    wanted = oracle.apply_chat_template(CHATS[2][:3], add_generation_prompt=True)["input_ids"]
    assert model.tokenizer.chat_ids(CHATS[2][:3]) == wanted

    run("--from", "model", "--conversations", "chats.jsonl", "--steps", 5, "-o", "tuned")
    assert (
        Chat(open_device("tuned", "reference")).send("Who are you?").finish().text
        == "A small model."
    )
    run(*SMALL, "--text", "chats.jsonl", "--steps", 1, "-o", "model")
    assert load_model("model").tokenizer.chat_template is None


def test_files_are_interleaved_and_a_saved_form_changes_nothing():
    Path("a.txt").write_text("<|endoftext|>".join(f"a{n}" for n in range(4)))
    Path("b.txt").write_text("b0<|endoftext|>b1")
    assert Files([Path("a.txt"), Path("b.txt")]).documents() == ["a0", "a1", "b0", "a2", "a3", "b1"]

    bare_lists = "".join(json.dumps(chat) + "\n\n" for chat in CHATS)
    for text in (LINES, LINES.replace("user", "User"), bare_lists.rstrip()):
        for encoding in ("utf-8-sig", "utf-16"):
            Path("saved.jsonl").write_text(text, encoding=encoding, newline="\r\n")
            assert Files(conversations=[Path("saved.jsonl")]).documents() == CHATS


def test_every_file_is_trained_on(capsys):
    for name in "abc":
        Path(name).write_text(f"{name} " * 300)

    def corpus_tokens(*flags):
        run(*SMALL, "--vocab", 261, "--steps", 1, "-o", "model", "--json", *flags)
        return json.loads(capsys.readouterr().out)["corpus_tokens"]

    three = corpus_tokens("--text", "a", "b", "--text", "c")
    assert (
        2 * corpus_tokens("--text", "a")
        < three
        < corpus_tokens("--text", "a", "b", "c", "--conversations", "chats.jsonl")
    )


@pytest.mark.parametrize(
    "line, words",
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "recursion"),
        ('{"text": "Hello"}', "no list of messages"),
        ('[{"role": "user"}]', "message 1 has no text"),
        ('[{"role": "tool", "content": ""}]', "the role 'tool'"),
        ('[{"role": "assistant", "content": "", "tool_calls": [1]}]', "calls a tool"),
        (r'[{"role": "user", "content": "\ud800"}]', "surrogates"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_line_is_named(line, words):
    Path("bad.jsonl").write_text(f"{LINES}\n{line}\n")
    with pytest.raises(InputError, match=f"bad.jsonl, line 6: .*{words}"):
        run(*SMALL, "--conversations", "bad.jsonl", "-o", "model")
    assert not Path("model").exists()


@pytest.mark.parametrize(
    "flags, words",
    [
        ([], "Give one"),
        (["--conversations", "chats.jsonl", "--teacher", "model"], "Give one"),
        (["--conversations", "chats.jsonl", "--vocab", 260], "at least 261"),
        (["--conversations", "chats.jsonl", "--from"], "no chat template"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, words):
    with pytest.raises(InputError, match=words):
        run(*flags, "-o", "model")
