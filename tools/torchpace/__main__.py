from torchpace.cli import main

main()
