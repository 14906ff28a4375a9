/* Classifies handwritten digits from several threads, at several batch sizes, without Python.
 *
 *   opweave compile examples/digits --library --name digits -o build
 *   cc examples/c/digits.c -I build -L build -l digits -l pthread -Wl,-rpath,build -o build/digits
 *   build/digits
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits.h"

enum { THREADS = 4, PIXELS = 64, CLASSES = 10 };
static const int64_t BATCH_SIZES[] = {1, 2, 7, 64, 0, 300, 1};

/* Ink from 0 to 16: a zero, a one and a seven. */
static const int64_t DIGITS[] = {0, 1, 7};
static const char *const DRAWINGS[] = {
    "  .##.  " "  #..#. " " .#  .# " " .#  .# " " .#  .# " " .#  .# " "  #..#. " "  .##.  ",
    "   .#.  " "   ##.  " "  .##.  " "  .##.  " "   ##.  " "   ##.  " "   ##.  " "   .##  ",
    "  ##### " "  ...## " "     #. " "  .###. " "  .##.  " "   #.   " "  .#    " "  ##    ",
};

static float *draw(int64_t count) {
  float *pixels = calloc(count * PIXELS + 1, sizeof *pixels);
  for (int64_t n = 0; pixels && n < count * PIXELS; n++) {
    char mark = DRAWINGS[n / PIXELS % 3][n % PIXELS];
    pixels[n] = mark == '#' ? 16 : mark == '.' ? 8 : 0;
  }
  return pixels;
}

/* Each thread has an instance of its own. Returns NULL if every digit was recognised. */
static void *classify(void *prints) {
  digits_instance *instance = digits_create();
  void *problem = NULL;
  for (size_t run = 0; !problem && run < sizeof BATCH_SIZES / sizeof *BATCH_SIZES; run++) {
    int64_t shape[] = {BATCH_SIZES[run], 8, 8, 1};
    DLTensor image = {draw(shape[0]), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
    DLTensor outputs[DIGITS_OUTPUTS]; /* digits.h lists them: "digit", then "probabilities". */
    if (digits_run(instance, &image, outputs) != DIGITS_OK) {
      problem = strdup(digits_error(instance));
    } else {
      const int64_t *digits = outputs[0].data;
      const float *probabilities = outputs[1].data;
      for (int64_t row = 0; row < outputs[0].shape[0]; row++) {
        if (digits[row] != DIGITS[row % 3]) problem = "A digit was not recognised.";
        if (prints && shape[0] == 7)
          printf("%d with probability %.4f\n", (int)digits[row],
                 probabilities[row * CLASSES + digits[row]]);
      }
    }
    free(image.data);
  }
  digits_destroy(instance);
  return problem;
}

int main(void) {
  pthread_t threads[THREADS];
  int status = 0;
  for (int n = 0; n < THREADS; n++) pthread_create(threads + n, NULL, classify, n ? NULL : stdout);
  for (int n = 0; n < THREADS; n++) {
    void *problem;
    pthread_join(threads[n], &problem);
    if (problem) status = 1, fprintf(stderr, "%s\n", (char *)problem);
  }
  return status;
}
