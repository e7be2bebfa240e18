# The tokenizer with which benches/day counts.
packages python3 python3-venv make
if [ ! -f "$tools/tokens/installed" ]; then
    /usr/bin/python3 -m venv --clear "$tools/tokens"
    "$tools/tokens/bin/pip" install --quiet tokenizers==1.0.1 huggingface_hub==2.8.0
    touch "$tools/tokens/installed"
fi
