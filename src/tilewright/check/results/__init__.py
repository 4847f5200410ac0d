"""What a check leaves behind: the record of one host, its verdict, and folders of them."""
