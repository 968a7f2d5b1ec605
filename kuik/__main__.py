from kuik.cli import main

main(prog_name="kuik")
