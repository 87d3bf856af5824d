import sys

from ._program import main

# multiprocessing's children import this module too.
if __name__ == "__main__":
    main(sys.argv[1:])
