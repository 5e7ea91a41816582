"""Serve the example's models on 127.0.0.1:PORT, with greedy decoding. Requires torch and transformers.

/v1 generates answers. /judge/v1 adapts FLAN-T5, which cannot write JSON, to the gate's judge requests.
"""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer


@cache
def load_model(name: str):
    model_class = AutoModelForSeq2SeqLM if AutoConfig.from_pretrained(name).is_encoder_decoder else AutoModelForCausalLM
    return AutoTokenizer.from_pretrained(name), model_class.from_pretrained(name, dtype=torch.float32)


def generate_answer(request: dict) -> str:
    tokenizer, model = load_model(request["model"])
    if model.config.is_encoder_decoder:
        inputs, prompt_length = tokenizer(request["messages"][-1]["content"], return_tensors="pt"), 0
    else:
        inputs = tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_tensors="pt")
        prompt_length = inputs["input_ids"].shape[1]
    [tokens] = model.generate(**inputs, max_new_tokens=request["max_tokens"], do_sample=False)
    return tokenizer.decode(tokens[prompt_length:], skip_special_tokens=True)


def judge_answer(request: dict) -> str:
    """Ask the rubric as a yes-or-no question. The score is the probability of `yes` relative to `no`."""
    tokenizer, model = load_model(request["model"])
    instructions, payload = (message["content"] for message in request["messages"])
    rubric, fields = instructions.split("\n\n")[1], json.loads(payload)
    prompt = (
        f"Passage: {' '.join(fields['context'])}\nQuestion: {fields['task']}\nProposed answer: {fields['answer']}\n\n"
        f"{rubric} Answer yes or no."
    )
    start_tokens = torch.tensor([[model.config.decoder_start_token_id]])
    logits = model(**tokenizer(prompt, return_tensors="pt"), decoder_input_ids=start_tokens).logits[0, 0]
    score = logits[[tokenizer.encode(word)[0] for word in ("yes", "no")]].softmax(0)[0].item()
    return json.dumps({"score": round(score, 3)})


class ChatHandler(BaseHTTPRequestHandler):
    @torch.inference_mode()
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        content = judge_answer(request) if self.path.startswith("/judge/") else generate_answer(request)
        choice = {"message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), ChatHandler).serve_forever()
