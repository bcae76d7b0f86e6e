"""The programs of bench_turns.py's mixed load.

save FOLDER     writes a Llama model with random weights, of 4 GiB
serve FOLDER    prints its port on loopback; GET /N answers with the tokens that follow prompt N and
                a digest of their logits
train PAUSE     prints each loss, and pauses that many seconds after it
"""

import hashlib
import http.server
import json
import os
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch


def save(folder):
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.LlamaConfig(
        hidden_size=4096, intermediate_size=11008, num_hidden_layers=9, num_attention_heads=32
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)


def serve(folder):
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cuda")

    @torch.no_grad()
    def answer(number):
        tokens = (torch.arange(16, device="cuda") * 977 + number)[None]
        digest = hashlib.sha256()
        for _ in range(4):
            logits = model(tokens, use_cache=False).logits[:, -1]
            digest.update(logits.float().cpu().numpy().tobytes())
            tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
        return [*tokens[0, 16:].tolist(), digest.hexdigest()]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps(answer(int(self.path[1:]))).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    answer(0)
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


def train(pause):
    torch.use_deterministic_algorithms(True)
    layers = [part for _ in range(6) for part in (torch.nn.Linear(4096, 4096), torch.nn.GELU())]
    network = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True)
    while True:
        batch = torch.randn(256, 4096, device="cuda")
        loss = (network(batch) - batch.sin()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item().hex(), flush=True)
        time.sleep(float(pause))


if __name__ == "__main__":
    torch.manual_seed(1)
    {each.__name__: each for each in (save, serve, train)}[sys.argv[1]](*sys.argv[2:])
