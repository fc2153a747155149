"""A torch dataset that calls gpuseg, in a module that spawned workers can import."""

import gpuseg


def modules_and_planes(images):
    """Return each method's module, with what its forward takes after the images."""
    trimaps = images.new_zeros(len(images), *images.shape[2:]).byte()
    trimaps[..., 12:], trimaps[..., 24:] = 128, 255
    return [
        (gpuseg.torch.Felzenszwalb(), []),
        (gpuseg.torch.NormalizedCut(), []),
        (gpuseg.torch.DensityPeaks(), []),
        (gpuseg.torch.FuzzyCMeans(3), []),
        (gpuseg.torch.BayesianMatting(), [trimaps]),
    ]


class Segmented:
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        images = self.batches[index]
        *labels, classes, mattes = (m(images, *planes) for m, planes in modules_and_planes(images))
        return *labels, classes.labels, mattes.alpha
