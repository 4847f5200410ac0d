"""What `tilewright report` makes of folders of records: one verdict, a page, a spreadsheet and floors."""
