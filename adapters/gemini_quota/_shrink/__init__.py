"""Plans how a request is made smaller under a spend limit. Nothing here sends one.

`settings` lowers thinking and the output cap. `trim` plans the prompt, from three means:
`lossless` removes what says nothing new and is on by default, while `history` and `abridge` remove
information and have to be asked for. `ranking` drops retrieved documents before there is a prompt.
"""
