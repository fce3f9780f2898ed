"""What a request loses under spend pressure. Plans only; nothing here sends."""
