std = 'lua51'
read_globals = {'redis', 'cjson', 'cmsgpack'}
max_line_length = 100
