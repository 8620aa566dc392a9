"""Convolution, pooling and batch normalization."""


def convolutions(fluid, case):
    conv2d = fluid.layers.conv2d
    images = conv2d(case.floats(2, 1, 4, 3), 2, (2, 1), padding=[[0, 0], [0, 0], [1, 0], [0, 1]])
    return case.train(
        conv2d(images, 2, 2, stride=(2, 3), padding=1, dilation=(2, 1), act="tanh"),
        conv2d(images, 2, 3, stride=3, padding="same", groups=2, use_cudnn=False),
        conv2d(images, 1, 2, stride=2, bias_attr=False, data_format="NHWC"),
    )


def poolings(fluid, case):
    images, pool2d = fluid.layers.conv2d(case.floats(2, 1, 3, 5), 1, 1), fluid.layers.pool2d
    return case.train(
        pool2d(images, (2, 3), pool_stride=2, pool_padding="SAME"),
        pool2d(images, 2, "avg", 2, ceil_mode=True),
        pool2d(images, 3, "avg", 3, [1, 0, 0, 1], exclusive=False),
        pool2d(images, global_pooling=True, data_format="NHWC"),
    )


def batch_norms(fluid, case):
    layers = fluid.layers
    rows = layers.fc(case.floats(5, 2, lengths=[[2, 3]]), 2)
    images = layers.conv2d(case.floats(2, 2, 2, 1), 3, 1)
    return case.train(
        layers.batch_norm(rows, act="relu", momentum=0.5),
        layers.batch_norm(rows, use_global_stats=True, moving_mean_name="centre"),
        layers.batch_norm(images, name="first", epsilon=1e-3),
        layers.batch_norm(images, data_layout="NHWC"),
    )


def image_nets(fluid, case):
    images = case.floats(2, 1, 4, 4)
    return case.train(
        fluid.nets.glu(fluid.nets.simple_img_conv_pool(images, 2, 2, 2, 1, act="relu"), 1),
        fluid.nets.img_conv_group(
            images, [2, 1], 2, conv_act="tanh", conv_with_batchnorm=[True, False], pool_stride=2
        ),
    )
