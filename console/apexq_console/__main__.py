from apexq_console.main import main

main(prog_name="apexq")
