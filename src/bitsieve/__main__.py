from bitsieve.cli import main

main()
